package cm

// RecvPool is a shared receive queue. Its methods are safe for concurrent use.
type RecvPool interface {
	// Post gives back a slot that a Receiver was told of. One that a failed message had
	// taken, the pool takes back by itself.
	Post(slot int)
	// Close is called once, overlaps no other call, and follows the end of the connection of every id
	// that receives from it. Those may be destroyed later. Afterwards nothing touches the buffers.
	Close() error
}

// Receiver is told of one id's messages, in order and under the rules of [Sink].
type Receiver interface {
	// Received hands over a message, which is the start of that slot. If the pool has no buffer of
	// that number, the message has memory of its own instead. Its slot is posted like any other.
	Received(slot int, message []byte, info MessageInfo)
}
