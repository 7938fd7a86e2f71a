package shm

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/shm/internal/mapper"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/internal/poll"
)

// link is one side of what a client shares with one listener: a segment for the
// connections, and a socket for wake-ups, whose end also shows that the peer is gone.
//
// One goroutine sets the link up, handles the peer's signals, deinitialises slabs and
// releases the reservation. Others touch the segment only while they hold
//   - the mu of a conn that has a slab, since the slab's clean-up takes that lock; or
//   - link.mu, if the link is not shut, since release comes after that.
type link struct {
	t        *transport
	side     side
	member   list.Node[link] // guarded by transport.mu
	listener *listener       // the server's
	target   string          // the client's, as the caller wrote it
	remote   address         // what target led to

	// Set with the reservation, and then constant.
	raw           syscall.RawConn
	header        *header
	slabs         []slab
	inbox, outbox mailbox

	pool    pool
	notices []notice     // the goroutine's
	spinner poll.Spinner // the goroutine's
	live    atomic.Int32 // conns that have a slab and have not hung up
	down    atomic.Bool  // cause is set

	mu          sync.Mutex
	socket      *net.UnixConn
	reservation *mapper.Reservation[conn] // nil during set-up
	used        int                       // slabs that are not free
	waiting     list.List[conn]           // for the set-up, or for a slab that is closing
	newUntil    time.Time                 // how long the server awaits the first request; zero once it has come
	retired     bool                      // the listener has closed
	cause       error                     // why the link was shut
}

// firstRequestTime is how long a new link is safe from eviction and from IdleTimeout
// while its client has yet to ask for a connection. A test shortens it.
var firstRequestTime = 3 * time.Second

var (
	errPeerGone = fmt.Errorf("%w: the peer has exited, or dropped the link", cm.ErrUnreachable)
	errNoPage   = fmt.Errorf("%w: the system cannot allocate a page of the shared segment", cm.ErrBadMemory)
	errStale    = errors.New("the link takes no new connections")
)

// run is the link's life. It returns what went wrong with the release.
func (l *link) run() error {
	setUp := l.greet
	if l.side == client {
		setUp = l.dial
	}
	var err error
	fault := guard.Do(func() {
		err = setUp()
		if err == nil {
			l.retryWaiting()
			err = l.serve()
		}
	})
	if fault != nil {
		err = errNoPage
	}
	l.shut(err)
	l.retryWaiting()
	if l.reservation == nil {
		return nil
	}
	return l.reservation.Release()
}

func (l *link) isShut() bool { return l.down.Load() }

// why returns the reason for which the link is shut, or nil.
func (l *link) why() error {
	if !l.isShut() {
		return nil
	}
	return l.cause
}

// isCorrupt reports whether nothing in the segment can be believed.
func (l *link) isCorrupt() bool { return errors.Is(l.why(), cm.ErrProtocol) }

// touchLocked is [conn.touch] for a holder of l.mu.
func (l *link) touchLocked(f func()) {
	if err := guard.Do(f); err != nil {
		l.shutLocked(errNoPage)
	}
}

// shut makes the goroutine end the link and its connections. The first cause counts.
func (l *link) shut(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.shutLocked(cause)
}

func (l *link) shutLocked(cause error) {
	if l.isShut() {
		return
	}
	l.cause = cause
	l.down.Store(true)
	if l.socket != nil {
		_ = l.socket.Close()
	}
}

// shutIfUnused reports whether the link has no connections and is not new, and if so
// shuts it. A client whose request was on its way tries again: see conn.loseLink.
func (l *link) shutIfUnused() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	unused := l.used == 0 && !time.Now().Before(l.newUntil)
	if unused {
		l.shutLocked(errPeerGone)
	}
	return unused
}

// retire tells the client that the listener has closed. The link ends with its last
// connection.
func (l *link) retire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.retired = true
	if l.used == 0 {
		l.shutLocked(errPeerGone)
	}
	if !l.isShut() {
		l.touchLocked(func() { l.header.retired.store(1) })
	}
}

// checkIdleAfter has serve look, after d, whether the link is unused.
func (l *link) checkIdleAfter(d time.Duration) { _ = l.socket.SetReadDeadline(time.Now().Add(d)) }
