//go:build !race

package iwarp

func publishToRaceDetector() {}

func acquireForRaceDetector(int) {}
