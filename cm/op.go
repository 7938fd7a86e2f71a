package cm

// Op is one transfer. From Post until it completes, it and its buffers belong to
// the transport. It may then be posted again.
type Op struct {
	Kind OpKind
	Buf  []byte
	// Memory is a registration that covers Buf, or nil. See [Limits.MaxUnregistered].
	Memory Registration
	// More is the rest of a gathered Send. See [Limits.MaxBuffers].
	More []Buffer
	// Remote is the peer's memory, for OpWrite and OpRead.
	Remote Remote
	// Next is the next transfer of a chain that is posted as a whole. See [Limits.MaxChain].
	// A receive is never part of one.
	Next *Op
	// Done is told the result. It may be nil if Next is not: then the chain's next result
	// stands for this one too, since nothing succeeds behind a failure.
	Done Completer
}

// Buffer is a further part of a message, with the fields of [Op].
type Buffer struct {
	Buf    []byte
	Memory Registration
}

// Len returns the length of all the buffers together.
func (op *Op) Len() int {
	n := len(op.Buf)
	for i := range op.More {
		n += len(op.More[i].Buf)
	}
	return n
}

// Completer receives a transfer's result, under the rules of [Sink], except that
// it may close the transfer's Memory.
type Completer interface {
	// Complete gives the bytes moved, or else why the connection ended:
	// ErrDisconnected if there is no more to say.
	Complete(n int, err error)
}

// OpKind is the kind of a transfer.
type OpKind uint8

const (
	// OpSend sends Buf as one message.
	OpSend OpKind = iota
	// OpRecv receives one message into Buf.
	OpRecv
	// OpWrite copies Buf to Remote.
	OpWrite
	// OpRead fills Buf from Remote.
	OpRead
	// OpFlush has no buffer, and succeeds once the peer has every earlier Send and Write.
	// Later transfers may complete before it. Only a transport with [Limits.CompletesEarly] is given it.
	OpFlush
)

// String returns the kind's name in lower case.
func (k OpKind) String() string {
	if k > OpFlush {
		return "unknown transfer"
	}
	return [...]string{"send", "recv", "write", "read", "flush"}[k]
}
