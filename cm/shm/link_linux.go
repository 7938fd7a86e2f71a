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
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/shm/internal/mapper"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/internal/poll"
)

// link is one side of what a client shares with one listener: a segment for the
// connections, and a socket for wake-ups, whose end also shows that the peer is gone.
//
// One goroutine sets the link up, handles the peer's news, deinitialises slabs and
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
// while its client has yet to ask for a connection.
const firstRequestTime = 3 * time.Second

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
			l.seatWaiting()
			err = l.serve()
		}
	})
	if fault != nil {
		err = errNoPage
	}
	l.shut(err)
	l.seatWaiting()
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
// shuts it. A client whose request was on its way tries again: see conn.lose.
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

// idleFor has serve look, after d, whether the link is unused.
func (l *link) idleFor(d time.Duration) { _ = l.socket.SetReadDeadline(time.Now().Add(d)) }

// join seats a new outgoing connection, or returns errStale. It needs c.Mu.
func (l *link) join(c *conn) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.isShut() && l.reservation != nil {
		retired, ok := uint32(0), true
		l.touchLocked(func() { retired, ok = l.header.retired.load() })
		l.retired = l.retired || retired != 0
		if !ok {
			l.shutLocked(corrupt("flags"))
		} else if l.retired && l.used == 0 {
			l.shutLocked(errPeerGone)
		}
	}
	if l.isShut() || l.retired {
		return errStale
	}
	return l.seat(c)
}

// seat gives c a slab, or has it wait for one. It needs c.Mu and l.mu.
func (l *link) seat(c *conn) error {
	switch {
	case l.reservation != nil && int(l.live.Load()) == len(l.slabs):
		return fmt.Errorf("%w: %d connections to this listener are open, which is its Driver.MaxConnections", cm.ErrLimit, len(l.slabs))
	case l.reservation == nil || l.used == len(l.slabs):
		c.link = l
		l.waiting.PushBack(&c.waiter, c)
		return nil
	}
	s, err := l.reservation.Allocate(c, c.leaveSlab)
	if err == nil {
		l.occupy(c, s)
	}
	return err
}

// occupy needs c.Mu and l.mu.
func (l *link) occupy(c *conn, s *mapper.Slab[conn]) {
	l.used++
	l.live.Add(1)
	lanes := &l.slabs[s.Index()]
	c.link, c.slab = l, s
	c.out, c.in = writer{lane: &lanes[l.side]}, reader{lane: &lanes[l.side.other()]}
}

// seatWaiting gives each waiting connection another try, or the news that the link is shut.
func (l *link) seatWaiting() {
	l.mu.Lock()
	waiting := l.waiting.Values()
	l.mu.Unlock()
	for _, c := range waiting {
		c.Mu.Lock()
		l.mu.Lock()
		still, err := l.waiting.Remove(&c.waiter), l.cause
		if still {
			if c.link = nil; err == nil {
				err = l.seat(c)
			}
		}
		l.mu.Unlock()
		if still && err != nil {
			c.lose(err)
		} else if still {
			c.putRequest()
		}
		c.Mu.Unlock()
	}
}

// stopWaiting takes c off the list. A set-up that nobody waits for is given up, so a
// silent listener holds nothing here. It needs c.Mu.
func (l *link) stopWaiting(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting.Remove(&c.waiter)
	if l.reservation == nil && l.waiting.Len() == 0 {
		l.shutLocked(net.ErrClosed)
	}
}

// open makes the connection for a slab that the client has allocated.
func (l *link) open(index int) error {
	c := l.t.newConn(nil)
	c.Phase = soft.AwaitingRequest
	c.Mu.Lock()
	defer c.Mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isShut() {
		return l.cause
	}
	s, err := l.reservation.Initialize(index, c, c.leaveSlab)
	if err != nil {
		return corrupt("slab number")
	}
	l.newUntil = time.Time{}
	l.occupy(c, s)
	return nil
}

// vacate frees a slab that both sides are done with.
func (l *link) vacate(s *mapper.Slab[conn]) error {
	err := s.Deinitialize()
	l.mu.Lock()
	l.used--
	waiting := l.waiting.Len() > 0
	if l.used == 0 && l.retired {
		l.shutLocked(errPeerGone)
	} else if l.used == 0 && l.side == server {
		l.idleFor(l.t.IdleTimeout)
	}
	l.mu.Unlock()
	if waiting {
		l.seatWaiting()
	}
	return err
}
