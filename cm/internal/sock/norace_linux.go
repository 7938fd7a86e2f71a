//go:build !race

package sock

// PublishToRaceDetector does nothing without one.
func PublishToRaceDetector() {}

// AcquireForRaceDetector does nothing without one.
func AcquireForRaceDetector(int) {}
