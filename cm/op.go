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
	// Remote is the peer's memory, for OpWrite, OpRead and the atomics.
	Remote Remote
	// Operand and Compare are an atomic's.
	Operand, Compare uint64
	// Info goes with a Send, if [Limits] allows it. For a receive it is zero, and the transport sets
	// it before Done is told. A Send that invalidates a key must not pass an earlier Read or atomic
	// through that key.
	Info MessageInfo
	// Next is the next transfer of a chain that is posted as a whole. See [Limits.MaxChain].
	// A receive is never part of one.
	Next *Op
	// Continued says that the transfer is part of a batch and not its last, which may come in a later chain.
	Continued bool
	// Done is told the result. It may be nil if Next is not: then the chain's next result
	// stands for this one too, since nothing succeeds behind a failure.
	Done Completer
}

// MessageInfo is what a message has done besides carrying bytes. At most one of its flags is set.
type MessageInfo struct {
	// Immediate says that the message is the immediate data of a Write, which is in place. Its
	// bytes are that number: [ImmediateSize] of them, big-endian.
	Immediate bool
	// Invalidated says that the message has ended the receiver's grant with that Key.
	Invalidated bool
	Key         uint32
}

// ImmediateSize is the length of a message that is immediate data.
const ImmediateSize = 8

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
	// OpFetchAdd adds Operand to the 8 bytes at Remote, and fills Buf with the number as it was, in
	// this host's byte order.
	OpFetchAdd
	// OpCompareSwap is like OpFetchAdd, but replaces the number by Operand if it equals Compare.
	OpCompareSwap
)

// IsAtomic reports whether k is OpFetchAdd or OpCompareSwap.
func (k OpKind) IsAtomic() bool { return k == OpFetchAdd || k == OpCompareSwap }

// Fills reports whether a transfer of this kind writes to its own buffer.
func (k OpKind) Fills() bool { return k == OpRecv || k == OpRead || k.IsAtomic() }

// String returns the kind's name in lower case.
func (k OpKind) String() string {
	if k > OpCompareSwap {
		return "unknown transfer"
	}
	return [...]string{"send", "recv", "write", "read", "flush", "fetch and add", "compare and swap"}[k]
}
