package cm

// Op is one transfer. From Post until it completes, it and its buffer belong to
// the transport.
type Op struct {
	Kind OpKind
	Buf  []byte
	// Memory is a registration that covers Buf, or nil. See [Limits.MaxUnregistered].
	Memory Registration
	// Remote is the peer's memory, for OpWrite and OpRead.
	Remote Remote
	// Done is told the result.
	Done Completer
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
