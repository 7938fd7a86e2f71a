package cm

import (
	"net"
	"time"
)

// The method sets in this file are optional, and serve only to show what a transport is doing.

// FlowReporter is an optional method of an ID whose messages can wait ([Limits.EarlyMessages]).
type FlowReporter interface {
	// Flow may overlap other calls as Post does, and changes nothing.
	Flow() Flow
}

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
	// PeerPushingBack is true if this side has more to send than the peer or the network takes now.
	PeerPushingBack bool
	// OnLink is the connection's number on a link whose addresses it shares with others, or 0.
	// Both ends have the same.
	OnLink uint64
}

// DropSink is an optional method of a [ListenSink], and has the same rules.
type DropSink interface {
	// Dropped tells of a client that the transport has turned away without a Request, such as
	// one that speaks another protocol. remote is nil if the client has no address.
	Dropped(remote net.Addr, cause error)
}

// LinkReporter is an optional method of a Transport whose connections share links.
type LinkReporter interface {
	// Links may be called at any time, also after Close.
	Links() Links
}

// Links counts the links of a transport.
type Links struct {
	// Open is the number of those that exist now, including any that are being set up.
	Open int
	// Established counts those that have been set up, and Broken those that have ended while
	// they carried connections.
	Established, Broken int64
}
