package iwarp

// reserveStack grows a new goroutine's stack to the 4 KiB that a reader needs, while
// there are no frames to move. Growing it later, deep in a call, costs a twentieth of a
// connection. The argument is nil, and keeps the compiler from dropping the frame.
//
//go:noinline
func reserveStack(never func([1000]byte)) {
	if never != nil {
		var frame [1000]byte
		never(frame)
	}
}
