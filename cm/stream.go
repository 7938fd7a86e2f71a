package cm

// Inbox takes an id's messages as one stream of bytes, with no receives, frames or credits. Each
// Send is the stream's next bytes, and an empty one is its end. The transport calls it under the
// rules of [Sink].
type Inbox interface {
	// Charge has the inbox count its memory in that account, until the bytes are read or discarded. It
	// comes before the first Put.
	Charge(*Account)
	// Put takes the next bytes, even if the inbox is full, and keeps no reference to b. Once it
	// reports that it is full, the transport pushes back until [Stream.Resume]. It fails if b is bad memory.
	Put(b []byte) (full bool, err error)
	// End follows the bytes with io.EOF at the stream's end, and with the cause at the connection's.
	// The first call counts.
	End(error)
	// Sated reports whether the reader has all that it can take now, so that more would be copied twice.
	Sated() bool
	// Wanted returns how many bytes a reader waits for, which would therefore not be held. After it
	// has returned 0, the next reader that waits calls [Stream.Resume].
	Wanted() int
	// Unread returns how many bytes the inbox holds.
	Unread() int
}

// Stream is what the owner of an [Inbox] can ask of its id. The calls may overlap the id's as Post does.
type Stream interface {
	// Resume says that the inbox has room again, or a reader that waits.
	Resume()
	// Cork says that the connection will end as soon as the next Send has succeeded, so that the
	// peer can hear of both at once.
	Cork()
	// Recall gives back the buffers of the pending Sends, which go on from a copy.
	Recall()
}
