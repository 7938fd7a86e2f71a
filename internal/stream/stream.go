// Package stream is the contract between package rdmanet and the transports that push back by
// themselves. Over those, a stream of bytes needs no receives, frames or credits: each Send is
// its next bytes, and an empty one is its end.
package stream

// Carrier is an optional method set of a cm.ID. Its calls may overlap others as Post does.
// None of the id's calls is slow.
type Carrier interface {
	// Attach has messages go to in, in place of receives, and tells it of the connection's end.
	// It comes before the handshake.
	Attach(in *Inbox)
	// Resume says that the inbox, which was full, has room again.
	Resume()
	// Cork says that the connection will end as soon as the next Send has succeeded, so that the
	// peer can hear of both at once.
	Cork()
	// Recall gives back the buffers of the pending Sends, which go on from a copy.
	Recall()
}
