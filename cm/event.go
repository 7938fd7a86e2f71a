package cm

import (
	"net"
	"strconv"
)

// Sink receives an id's events.
//
// Events and completions come one at a time for each id, on any goroutine: also
// from inside a call to the transport, and with its locks held. So a sink never
// blocks and never calls the transport.
type Sink interface {
	Event(Event)
}

// ListenSink receives a listener's events, under the rules of [Sink], except that
// requests may come concurrently.
type ListenSink interface {
	// Request offers the id of an incoming connection, with an EventRequest.
	// Returning a Sink takes the id, which other goroutines may then call even
	// before Request has returned. Returning nil stands for the id's Refuse and
	// Destroy, which a sink may not call.
	Request(ID, Event) Sink
	// Dropped tells of a client that the transport has turned away without a Request, such as
	// one that speaks another protocol. remote is nil if the client has no address.
	Dropped(remote net.Addr, cause error)
	// Plain offers a TCP client that speaks another protocol, with the bytes that have been read from
	// it. Nothing has been written to it, and it has no deadline. Returning true takes the socket.
	// Otherwise the transport turns the client away. See [Limits.PlainClients].
	Plain(socket *net.TCPConn, first []byte) (taken bool)
	// Fail reports that no more requests will come. Destroy is still needed.
	Fail(error)
}

// Event is a step in a connection's life. The sink may keep all of it.
type Event struct {
	Kind EventKind
	// Data is the peer's private data: in EventRequest, and on the active side in
	// EventReply or, if there is none, EventEstablished.
	Data []byte
	// Local and Remote are set in EventRequest and EventEstablished.
	Local, Remote net.Addr
	// Err is the reason for EventEnded, or nil if the peer disconnected in order. In
	// EventSettled it is nil, or matches ErrUndelivered.
	Err error
	// Held is how many early messages can still be received after EventEnded.
	Held int
}

// EventKind says what happened.
type EventKind uint8

const (
	// EventRequest is an incoming connection. It goes to [ListenSink.Request].
	EventRequest EventKind = iota + 1
	// EventResolved asks for [ID.Connect].
	EventResolved
	// EventReply asks for [ID.Establish].
	EventReply
	// EventEstablished says that the connection can carry data.
	EventEstablished
	// EventEnded says that the peer, the network or the device ended the handshake
	// or the connection. Every transfer has completed before it.
	EventEnded
	// EventSettled says whether the peer has every Send and Write that succeeded. It comes
	// once, if any did and [Limits.CompletesEarly] is set, when the connection has ended
	// and they are all complete. It comes before EventEnded if the answer is known by
	// then, and otherwise at any time up to [Transport.Close], also after Destroy.
	EventSettled
)

// String returns the kind's name in lower case.
func (k EventKind) String() string {
	if k < EventRequest || k > EventSettled {
		return "event " + strconv.Itoa(int(k))
	}
	return [...]string{"request", "resolved", "reply", "established", "ended", "settled"}[k-EventRequest]
}
