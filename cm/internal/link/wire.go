// Package link is the engine that carries many connections on one link. A transport gives it a
// [Carrier], which sets up a [Wire] for each link, and a wire only moves frames. All else is here,
// each duty in one file:
//
//	route.go, listener.go   which link a Connect takes, and which clients get one
//	lanes.go                which of several links to one target
//	conn.go, address.go     one connection, and its addresses
//	handshake.go            which connections a link admits
//	window.go               how much a peer may send, for a connection and for the link
//	reads.go                how many Reads may wait for their responses
//	direct.go, regions.go   large transfers that a device moves, and the memory that it has for them
//	pacer.go                how much is on its way, so that small messages wait behind little
//	delivery.go             acknowledgements, and the lingering that they end
//	drive.go                who moves the frames, and when they share a system call
//	frame.go                the frames' format
//	transmit.go, receive.go putting frames, and taking them in
//	session.go, change.go   when the link changes its wire
//	resume.go, log.go       going on over the new one
//	clock.go, retire.go     timed duties, and the link's end
//
// A link and all its connections have one lock. Whoever posts a transfer builds its frames
// straight in the wire's buffer, and whoever drives the link places what arrives.
//
// Lock order:
//
//	the lock of a connection that has no link yet
//	  link.mu
//	    listener.mu, transport.mu, or the lock of a domain, pool or lingering set
package link

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/wv/wv/cm"
)

// Wire moves a link's frames, in order. A position counts the bytes of all the frames since the link began.
//
// The link's lock is held in every call but Watch and Close. Flush and Input may release it meanwhile,
// and neither overlaps itself. No call but Watch waits for the peer. A wire that has failed takes no
// more frames, and says why through Input.
type Wire interface {
	Traits() Traits

	// Room returns the place for the next frame, or nil if there is none for now. It has at least n bytes.
	Room(n int) []byte
	// Commit takes a frame of that size from the start of the room.
	Commit(size int)
	// Flush sends what it can, and returns the position up to which the frames have left this process.
	Flush(mu *sync.Mutex) (left uint64)

	// Input returns what has arrived and is not consumed. It need not look for more while that has
	// need bytes. It fails only when no more can come.
	Input(need int, mu *sync.Mutex) ([]byte, error)
	// Consume drops the first n bytes of the input. The rest stays valid until the next Input.
	Consume(n int)

	// Watch calls ready whenever the other calls may have more to do, until ctx ends.
	Watch(ctx context.Context, ready func())
	// Disarm says that Input will be called again unasked, so Watch need not notice what arrives.
	Disarm()
	// Arm ends that, and follows each run of calls that found nothing to do. It reports whether something
	// has come that Watch will not notice.
	Arm() (pending bool)

	// Unconfirmed returns how many bytes have left that the peer's host is not known to have, or -1 if
	// the wire cannot tell. It is needed only with [Traits.Resets].
	Unconfirmed() int
	// Tend is called each second while there is traffic, and then for as long as it asks. It gives
	// idle memory back, and looks whether the peer has vanished.
	Tend() (again bool, err error)
	// Close is the last call, and overlaps none. Its error is that of the release.
	Close() (Reach, error)
}

// Borrower is a wire that can send a large frame from where it is.
type Borrower interface {
	// Borrow takes the place of Commit. The frame stays as it is until the peer has taken it in.
	Borrow(frame []byte)
}

// Reach is the positions between which the peer has stopped taking frames in.
type Reach struct{ Least, Most uint64 }

// Traits says how a wire differs from others.
type Traits struct {
	Local, Remote net.Addr
	// MaxPayload is the most in one frame, up to [MaxPayload].
	MaxPayload int
	// MaxInFlight is how many bytes may be unacknowledged. With 0, the link finds that out.
	MaxInFlight int
	// Direct is true if a Flush costs next to nothing, so that no frame waits for others to join it.
	Direct bool
	// Costly is true if each Flush makes a message, which costs both sides far more than a system call, and
	// Input returns one message at a time.
	Costly bool
	// Prompt is true if no call is slow, so that any goroutine may make them, and waiters may poll.
	Prompt bool
	// Checked is true if payloads have a CRC32c. Both sides must agree on it.
	Checked bool
	// Stream is true if the input may end within a frame.
	Stream bool
	// Resets is true if frames that have left may still be lost when this side closes or exits, as they are
	// when TCP resets the connection because the peer has more to say.
	Resets bool
	// CloseWrite, if set, has the peer's input end after the frames that have left. No Flush overlaps or follows it.
	CloseWrite func()
	// Copy, if set, replaces copy for filling the room.
	Copy func(dst, src []byte) int
	// Charge, if set, is given the link's account before the first frame. It is for a wire whose memory grows with
	// what the peer has not taken in.
	Charge func(*cm.Account)
}

// Carrier sets up the wires of one transport. Its methods are safe for concurrent use.
type Carrier interface {
	// Dial returns the first wire of a new link.
	Dial(ctx context.Context, to Target) (Wire, error)
	// Listen passes the clients of an address to door, until the listener's Destroy returns.
	Listen(addr string, door Door) (cm.Listener, error)
	// Bind holds an address until release is called.
	Bind(addr string) (local net.Addr, release func(), err error)
	// Close follows that of every wire and listener.
	Close() error
}

// Target is what the connections of an outgoing link have in common.
type Target struct {
	From string // the host given to Bind, or empty
	Addr string // host:port, as the caller wrote it
	Lane int    // which of several links to it; see [First.Lanes]
}

// Door is a listener as its carrier sees it. No method blocks.
type Door interface {
	// Take calls answer on a goroutine of its own, for a client whose address may be nil.
	Take(remote net.Addr, answer Answer)
	// Plain, Dropped and Fail are those of [cm.ListenSink].
	Plain(socket *net.TCPConn, first []byte) (taken bool)
	Dropped(remote net.Addr, cause error)
	Fail(error)
}

// Answer is the server's part in setting up a wire. It calls admit once it knows that the client wants
// a link, and if that fails tells the client why. Its error is reported as the reason for which the client
// was turned away, unless it matches [ErrPeerGone] or [context.Canceled]. If the client is served without a new
// link, it returns neither a wire nor an error.
type Answer func(ctx context.Context, admit func() error) (Wire, error)

// ErrPeerGone is the error of a wire whose other end is closed.
var ErrPeerGone = fmt.Errorf("%w: the peer has exited, or dropped the link", cm.ErrDisconnected)

// BadInput returns the error that ends a link whose peer has sent something senseless.
func BadInput(what string) error {
	return fmt.Errorf("%w: the peer sent a bad %s", cm.ErrProtocol, what)
}
