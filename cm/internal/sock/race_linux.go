//go:build race

package sock

import "syscall"

// PublishToRaceDetector tells it that what came before a send happens before the read
// that takes it. Package syscall does that for Write, whatever its result, but nothing
// does for sendmsg, and a test with both ends in one process would see false races.
func PublishToRaceDetector() { _, _ = syscall.Write(-1, nil) }

// AcquireForRaceDetector is the other half, which package syscall does for a Read that succeeds.
func AcquireForRaceDetector(fd int) { _, _ = syscall.Read(fd, nil) }
