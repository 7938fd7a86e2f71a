//go:build !unix && !windows

package endpoint

// probeMemory has no way to ask this system, so only maxAlloc applies.
func probeMemory(int) error { return nil }
