package cm

import (
	"crypto/tls"
	"net"
	"time"
)

// Flow is one connection's flow control at one moment.
type Flow struct {
	// Unreceived is the number of whole messages that wait for a receive. UnreceivedBytes also
	// has the start of the next, or is what a stream has unread.
	Unreceived, UnreceivedBytes int
	// Behind is how long there have been such bytes without a break. For a stream, it is how
	// long this side has been pushing back.
	Behind time.Duration
	// PushingBack is true if this side takes no more messages until some are received. That also
	// holds up all that comes behind them, such as the answers to this side's Reads and Flushes.
	PushingBack bool
	// OverBudget is true if the peer has used up its part of the provider's [Budget]. Its messages
	// then get through only to a receive that is posted.
	OverBudget bool
	// PeerPushingBack is true if this side has more to send than the peer or the network takes now.
	PeerPushingBack bool
	// OnLink is the connection's number on a link whose addresses it shares with others, or 0.
	// Both ends have the same.
	OnLink uint64
	// Path names the way that the connection's link takes now, where there is a choice: "shm", "rdma:DEVICE" or "tcp".
	// PathNote says why each better one is not in use.
	Path, PathNote string
	// TLS is the result of the handshake with which the link began, or nil if it has no TLS. The link's
	// connections share it, so it must not be changed.
	TLS *tls.ConnectionState
}

// Links counts the links of a transport.
type Links struct {
	// Open is the number of those that exist now, including any that are being set up.
	Open int
	// Established counts those that have been set up, and Broken those that have ended while
	// they carried connections.
	Established, Broken int64
	// These are the open ones by their path, where there is a choice.
	OnSharedMemory, OnRDMA, OnTCP int
	// WireChanges counts the times that a link has gone on over a new wire, and StepsDown those where that was of
	// a worse kind.
	WireChanges, StepsDown int64
	// These count the bytes of the Sends, Writes and Reads of both sides. A device has moved DirectBytes from one
	// side's registered memory to the other's, and the processors have moved CopiedBytes in frames.
	DirectBytes, CopiedBytes int64
}

// PathChange tells of a link that has gone on over a new wire.
type PathChange struct {
	// Local and Remote are the link's addresses, which never change.
	Local, Remote net.Addr
	// From and To are as in [Flow.Path], and may be the same. Down is true if To is of a worse kind.
	From, To string
	Down     bool
	// Cause is why the old wire was given up, or nil if it was for a better one.
	Cause error
}
