// Package cm is the contract between package endpoint and a transport: RDMA
// connection management, transfers and registered memory.
//
// A service needs only [Params], [Access], [Remote], the errors, and a [Driver]
// from one of the packages below this one. The rest is for whoever writes a
// transport, which package cmtest then checks.
//
// A handshake goes like this. The steps in brackets are optional for a transport.
//
//	active side                    passive side
//	Resolve
//	[EventResolved]
//	Connect           ---------->  ListenSink.Request
//	[EventReply]      <----------  Accept (or Reject)
//	[Establish]       ---------->
//	EventEstablished               EventEstablished
//
// EventEnded may come instead of any event, and after EventEstablished.
//
// Where a Send or Write can succeed before the peer has it ([Limits.CompletesEarly]), a
// connection lingers after its end until their fate is known. EventSettled then tells it.
package cm

import (
	"net"
	"time"
)

// Driver opens a transport. It holds settings only, and may be opened many times.
type Driver interface {
	Open() (Transport, error)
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
	// Close releases the device and joins the transport's goroutines. It is called
	// once, after every listener, id and registration has ended. It waits, for a
	// bounded time, only for connections that linger. No event follows it.
	Close() error
}

// Lingerer is an optional method set of a Transport whose connections linger. Each one
// that is given up gets its EventSettled.
type Lingerer interface {
	// LimitLingering sets how many connections may linger. Beyond that, the one that has
	// gone longest without progress is given up.
	LimitLingering(n int)
	// Hurry cuts Close's wait for them down to a moment. It may be called at any time.
	Hurry()
}

// Budgeter is an optional method set of a Transport that tries each address of a name.
type Budgeter interface {
	// SetConnectTimeout tells it, before any id is made, how long the caller waits for a
	// handshake. An address that is silent then gets only its share of that.
	SetConnectTimeout(time.Duration)
}

// ID is one end of one connection. It is not reused after a failure.
//
// The calls from Bind to Reject are made one at a time. They may be slow, as a
// device is, but don't wait for the network. After an error from any of them but
// Bind, the caller disconnects or destroys the id.
//
// Post and Disconnect may overlap those calls and each other, and don't wait for
// them. A call that comes after the connection has ended returns an error.
// Destroy overlaps no call and is the last.
type ID interface {
	// Bind picks the local address, before Resolve, and returns it.
	Bind(addr string) (net.Addr, error)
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

	// Post starts a transfer or a chain. Each completes once unless Post returns an error:
	// ErrLimit, which changes nothing, or else why the connection has ended. The caller
	// does not count: after ErrLimit it tries again when an earlier transfer has completed,
	// unless the error also matches [errors.ErrUnsupported].
	// Receives may be posted at any time, the others after EventEstablished.
	// Receives complete in posting order, and so do the others among themselves.
	// None succeeds before EventEstablished.
	Post(*Op) error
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

// Poller is an optional method set of an ID, with which a goroutine that waits for a
// transfer makes the progress itself. Its calls may overlap others as Post does.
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
	// AllowDiscard is for a protocol whose last messages need not arrive, such as credits
	// or heartbeats. What this side has sent is then not reported as [ErrUndelivered] if
	// the peer ends the connection in order without it. The peer does not see the setting.
	AllowDiscard bool
}
