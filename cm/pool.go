package cm

// Pooler is an optional method of a Transport, for receives that several ids share.
type Pooler interface {
	// NewRecvPool divides buffers, which memory covers, into slots of size bytes. They are
	// numbered from 0, and all start out posted.
	NewRecvPool(buffers []byte, size int, memory Registration) (RecvPool, error)
}

// RecvPool is a shared receive queue. Its methods are safe for concurrent use.
type RecvPool interface {
	// Attach has an id of the same transport take its receives from the pool, and is never
	// given one of its own. It is called like Bind, before Resolve or Accept. Every message
	// goes to the receiver before EventEnded, unless Disconnect drops it.
	Attach(ID, Receiver) error
	// Post gives back a slot that a Receiver was told of. One that a failed message had
	// taken, the pool takes back by itself.
	Post(slot int)
	// Close is called once, overlaps no other call, and follows the end of every attached id's
	// connection. Those may be destroyed later. Afterwards nothing touches the buffers.
	Close() error
}

// Receiver is told of one id's messages, in order and under the rules of [Sink].
type Receiver interface {
	// Received hands over a message, which is the start of that slot. If the pool has no buffer of
	// that number, the message has memory of its own instead. Its slot is posted like any other.
	Received(slot int, message []byte, info MessageInfo)
}
