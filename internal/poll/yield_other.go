//go:build !linux

package poll

// No transport is polled here.
func yield() {}
