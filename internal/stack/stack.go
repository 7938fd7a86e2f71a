// Package stack makes the first deep call of a new goroutine cheaper.
//
// A goroutine starts with 2 KiB of stack, and a call into a transport needs more. The runtime then moves the
// stack, and takes time for each frame on it. Deep in a transport that costs as much as a whole
// connection on a link. So a call that is about to go deep on such a goroutine has the stack moved first.
package stack

// Grow has the stack moved now, unless it has 2 KiB to spare.
func Grow() { reserve(0) }

// reserve has a large frame. It never uses that, but the compiler cannot know.
//
//go:noinline
func reserve(i uint8) byte {
	if i == 0 {
		return 0
	}
	var frame [2 << 10]byte
	frame[i] = i
	return frame[i/2]
}
