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
package cm

import "net"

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
	// bounded time, only while a completed Send or Reject is undelivered.
	Close() error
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

	// Post starts a transfer, which completes once unless Post returns an error:
	// ErrLimit, which changes nothing, or else why the connection has ended.
	// Receives may be posted at any time, the others after EventEstablished.
	// Receives complete in posting order, and so do the others among themselves.
	// None succeeds before EventEstablished.
	Post(*Op) error
	// Disconnect ends the connection or handshake without waiting for the peer. An
	// unanswered request is rejected with no data. On return every transfer is
	// complete, and no event follows. It may be called in any state, and again.
	Disconnect()
	// Destroy disconnects and releases the id. After it returns, the transport
	// does not call the sink or touch a transfer's buffer. Completed Sends and a
	// Reject still reach a peer that keeps receiving.
	Destroy()
}

// Poller is an optional method of an ID. A goroutine that waits for a receive calls it a
// few times before it sleeps, which can spare a wake-up. The transport must make progress
// without it. It may overlap other calls as Post does.
type Poller interface {
	// Poll takes in what has arrived, without waiting.
	Poll()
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
}

// Limits says how a transport differs from others.
type Limits struct {
	// Network names the transport in errors and logs.
	Network string
	// ConnectData, AcceptData and RejectData are the most private data, in bytes.
	ConnectData, AcceptData, RejectData int
	// PadsData is true if private data arrives padded with zeros to those sizes.
	PadsData bool
	// QueueDepth is the most receives that one id may have outstanding, and also
	// the most other transfers.
	QueueDepth int
	// MaxMessage is the most bytes in one transfer.
	MaxMessage int
	// MaxUnregistered is the most bytes in a transfer that has no [Op.Memory]. If
	// it equals MaxMessage, the transport never needs that field.
	MaxUnregistered int
	// EarlyMessages is true if a Send that finds no receive posted waits for one.
	// If false, it ends the connection.
	EarlyMessages bool
	// HidesFaults is true if a peer is not told why its transfer was refused, so that
	// the end may look like an orderly one. Kernel iWARP devices are like that.
	HidesFaults bool
	// MayLoseLastSends is true if completed Sends may be lost, as on plain TCP, when
	// the peer is still sending as this side disconnects.
	MayLoseLastSends bool
	// CloseAwaitsHandshakes is true if [Transport.Close] also waits until each Connect
	// that was abandoned has its answer or times out.
	CloseAwaitsHandshakes bool
}
