//go:build !race

package iwarp

func publishToRaceDetector() {}
