package iwarp

// reserveStack grows a new goroutine's stack to what it will need, in one step and while
// there are no frames to move. Growing it twice, deep inside package net, costs a tenth
// of a connection. The argument is nil, and keeps the compiler from dropping the frame.
//
//go:noinline
func reserveStack[Frame [1800]byte | [5000]byte](never func(Frame)) {
	if never != nil {
		var frame Frame
		never(frame)
	}
}
