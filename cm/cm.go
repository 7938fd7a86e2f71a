// Package cm is the contract between package endpoint and a transport: RDMA
// connection management, transfers and registered memory.
//
// A service needs only [Params], [Access], [Remote], the errors, and a [Driver]
// from one of the packages below this one. The rest is for whoever writes a
// transport, which package cmtest then checks. No method is optional, so a driver that wraps another
// embeds its Transport and ID and loses nothing. What a transport lacks, it declines with
// [errors.ErrUnsupported].
//
// A handshake goes like this. The steps in brackets are optional for a transport.
//
//	active side                    passive side
//	Resolve
//	[EventResolved]
//	Connect           ---------->  ListenSink.Request
//	[EventReply]      <----------  Accept (or Reject, or Refuse)
//	[Establish]       ---------->
//	EventEstablished               EventEstablished
//
// EventEnded may come instead of any event, and after EventEstablished.
//
// Where a Send or Write can succeed before the peer has it ([Limits.CompletesEarly]), a
// connection lingers after its end until their fate is known. EventSettled then tells it.
package cm

import (
	"context"
	"net"
	"time"
)

// Driver opens a transport. It holds settings only, and may be opened many times.
type Driver interface {
	Open(Options) (Transport, error)
}

// Options are what a transport needs to know of the provider that opens it. Each may be zero.
type Options struct {
	// ConnectTimeout is how long the caller waits for a handshake. A transport that tries each
	// address of a name gives one that is silent only its share of that.
	ConnectTimeout time.Duration
	// MaxLingering is how many connections may linger, if that is more than 1,024. Beyond that,
	// the one that has gone longest without progress is given up, and gets its EventSettled.
	MaxLingering int
	// Budget bounds the memory that is kept for peers.
	Budget *Budget
	// PathChanged is called under the rules of [Sink], and may be called concurrently.
	PathChanged func(PathChange)
}

// Transport is one device and one protection domain. Its methods are safe for
// concurrent use. Addresses are host:port strings.
type Transport interface {
	// Limits describes the transport. The result never changes.
	Limits() Limits
	// NewID returns an id for one outgoing connection.
	NewID(Sink) (ID, error)
	// Listen starts to pass requests for addr to the sink. Port 0 picks a free
	// port. For a port in use, the error matches syscall.EADDRINUSE.
	Listen(addr string, sink ListenSink) (Listener, error)
	// Register makes b, which is not empty, usable as access says.
	Register(b []byte, access Access) (Registration, error)
	// NewRecvPool divides buffers, which memory covers, into slots of size bytes. They are
	// numbered from 0, and all start out posted. See [Limits.RecvPools].
	NewRecvPool(buffers []byte, size int, memory Registration) (RecvPool, error)
	// Links counts the links that connections share, if they do. It also works after Close.
	Links() Links
	// Close releases the device and joins the transport's goroutines. It is called
	// once, after every listener, id, pool and registration has ended. It waits only for connections
	// that linger: for a bounded time, and only for a moment more once ctx has ended. No event follows it.
	Close(ctx context.Context) error
}

// ID is one end of one connection. It is not reused after a failure.
//
// The calls from Bind to Refuse are made one at a time. They may be slow, as a
// device is, but don't wait for the network. After an error from any of them but
// the first three, the caller disconnects or destroys the id.
//
// The calls from Post to Disconnect may overlap those calls and each other, and don't wait for
// them. A call that comes after the connection has ended returns an error.
// Destroy overlaps no call and is the last.
type ID interface {
	// Bind picks the local address, before Resolve, and returns it.
	Bind(addr string) (net.Addr, error)
	// RecvFrom has the id take its receives from a pool of the same transport, so that it is never
	// given one of its own. It comes before Resolve or Accept. Every message goes to the receiver
	// before EventEnded, unless Disconnect drops it.
	RecvFrom(RecvPool, Receiver) error
	// RecvStream has the id's messages go to an inbox as one stream of bytes, in place of receives.
	// It comes before Resolve or Accept. Only a transport that pushes back by itself can do that.
	RecvStream(Inbox) (Stream, error)
	// Resolve finds the way to addr. If it is not done on return, EventResolved or
	// EventEnded follows.
	Resolve(addr string) (done bool, err error)
	// Connect sends the request. The transport may keep the private data, which
	// is within its limits, as in Accept and Reject.
	Connect(Params) error
	// Establish finishes the handshake after EventReply.
	Establish() error
	// Accept answers a request.
	Accept(Params) error
	// Reject declines a request. The peer gets a *RejectError.
	Reject(data []byte) error
	// Refuse declines a request that no application has seen. The peer gets ErrRefused.
	Refuse() error

	// Post starts a transfer or a chain. Each completes once unless Post returns an error:
	// ErrLimit, which changes nothing, or else why the connection has ended. The caller
	// does not count: after ErrLimit it tries again when an earlier transfer has completed,
	// unless the error also matches [errors.ErrUnsupported].
	// Receives may be posted at any time, the others after EventEstablished.
	// Receives complete in posting order, and so do the others among themselves.
	// None succeeds before EventEstablished.
	Post(*Op) error
	// Grant opens b, which is not empty and which memory covers, to this id's peer. It may also be
	// called before the handshake. The key works by the time that it can reach the peer in private
	// data or a Send, and is not soon used again. See [Limits.Grants].
	Grant(memory Registration, b []byte, access Access) (Window, error)
	// Poller returns nil if waiters cannot make the id's progress. The result never changes.
	Poller() Poller
	// Flow changes nothing. It is zero unless messages can wait ([Limits.EarlyMessages]).
	Flow() Flow
	// Disconnect ends the connection or handshake without waiting for the peer. An
	// unanswered request is rejected with no data. On return every transfer is
	// complete, and no event but EventSettled follows. If it drops messages that had
	// arrived, it first sends EventEnded with their number in Held. It may be called in
	// any state, and again.
	//
	// With a cause, or if the peer may have only part of a batch ([Op.Continued]), the peer's
	// EventEnded has an error, unless [Limits.HidesCrashes] is set.
	Disconnect(cause error)
	// Destroy disconnects and releases the id, which need not guard against a later call.
	// After it returns, the transport touches no transfer's buffer, and calls the sink only
	// with EventSettled. Completed Sends and a Reject still reach a peer that keeps receiving.
	Destroy()
}

// Poller lets a goroutine that waits for one of an id's transfers make the progress itself. Its
// calls may overlap the id's as Post does.
type Poller interface {
	// Poll takes in what has arrived and sends what is due, without waiting, and reports
	// whether there was any. From then on the transport may count on further calls, and need
	// not wake a goroutine of its own for what arrives.
	Poll() (progress bool)
	// Rest ends that: the transport makes progress by itself again. It comes within
	// a few milliseconds of the last Poll, unless the id is destroyed, and may come at any time.
	Rest()
}

// Listener is a transport's listening address.
type Listener interface {
	// Addr returns the address, with the port that was picked.
	Addr() net.Addr
	// Destroy frees the address. It is called once. After it returns, the transport
	// does not call the sink. Ids that the sink has taken are not affected.
	Destroy()
}

// Params are one side's part of a handshake.
type Params struct {
	// PrivateData is handed to the peer's application. [Limits] gives the most
	// that a transport carries; 56 bytes fit everywhere.
	PrivateData []byte
	// AllowDiscard is for a protocol whose last messages need not arrive, such as the reply to a
	// caller who has given up, credits or heartbeats. What this side has sent is then not reported as
	// [ErrUndelivered] if the peer chooses to end the connection without it ([ErrDiscarded]). Nor are
	// the messages counted or logged that this side drops by ending the connection. A crash or a
	// broken path is still a loss. The peer does not see the setting.
	AllowDiscard bool
}
