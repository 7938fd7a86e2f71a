package poll

import _ "unsafe" // for go:linkname

// goyield runs the goroutines that are waiting for this processor, and then its caller again.
// runtime.Gosched would also wake an idle thread, which takes longer than most waits. The runtime
// keeps this name and signature for packages outside it: see go.dev/issue/67401.
//
//go:linkname goyield runtime.goyield
func goyield()

// Yield runs the goroutines that are waiting for this processor, and wakes no thread.
func Yield() { goyield() }
