package link

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/internal/poll"
)

// link is one wire, and the connections that it carries. It has one goroutine, which sets the wire up,
// watches it, and in the end closes it. The frames are moved by whoever needs them moved: see drive.go.
//
// Its methods need mu, unless they say otherwise.
type link struct {
	t        *transport
	listener *listener // nil on the client
	route    *route    // nil on the server

	member       list.Node[link]    // guarded by transport.mu
	accepted     list.Node[link]    // guarded by listener.mu
	stopGreeting context.CancelFunc // likewise; nil once the client is admitted or dismissed
	leaving      atomic.Bool        // it gets no more connections
	makesWayFrom atomic.Int64       // a time of the transport, or 0 while it has connections

	// These are its first wire's, and never change.
	local, remote net.Addr
	lanes         int
	identity      Identity
	identified    atomic.Bool  // identity is set, and has TLS; a listener asks before the link has begun
	load          atomic.Int32 // a copy of open, for choosing among lanes

	source  poll.Source // of all the connections' waiters
	watched context.Context
	stop    context.CancelFunc // ends watched

	mu      sync.Mutex
	idle    sync.Cond // driving, reading or flushing was cleared
	wire    Wire      // nil before begin; nobody starts to use it once there is a cause
	resumer *resumer  // the wire, if the link can change that
	traits  Traits
	account *cm.Account
	cause   error // why the link ends

	conns  map[uint32]*conn // those that have a number, and are not forgotten
	recent *conn            // the last that a frame came for, or nil
	admission
	driver
	sender
	receiver
	credit              linkCredit
	pacer               pacer
	ownReads, peerReads linkReads
	delivery
	clock
	retirement
	pathState
	directLink
}

func (t *transport) newLink() *link {
	l := &link{t: t}
	l.idle.L, l.source.Poller, l.source.Join = &l.mu, l, l.share
	l.spinner.Serves, l.kicked = true, l.driveKicked
	l.watched, l.stop = context.WithCancel(context.Background())
	return l
}

// begin follows the set-up, and takes l.mu.
func (l *link) begin(wire Wire) {
	l.mu.Lock()
	defer l.mu.Unlock()
	traits := wire.Traits()
	l.wire, l.conns, l.account = wire, make(map[uint32]*conn), l.t.budget.NewAccount()
	l.local, l.remote = traits.Local, traits.Remote
	if first, ok := wire.(*First); ok {
		l.local, l.remote, l.lanes, l.resumer = first.Local, first.Remote, first.Lanes, newResumer(l, first.Wire, first.Session)
		l.wire, l.identity, wire = l.resumer, first.Identity, first.Wire
		l.identified.Store(l.identity.TLS != nil)
		l.notePath(first.Path)
	}
	l.adapt(traits)
	l.attach(wire)
	l.credit.init(l.account, l.t.MaxEarlyBytes)
	l.t.established.Add(1)
	l.becameUnused(firstRequestTime)

	l.t.mu.Lock()
	l.closed = l.t.closed
	l.t.mu.Unlock()
	if l.closed || l.retiring {
		l.stopJoining()
	}
	l.kick()
}

// adapt follows the coming of a wire.
func (l *link) adapt(traits Traits) {
	l.traits, l.need = traits, HeaderSize
	if traits.Charge != nil {
		traits.Charge(l.account)
	}
	if l.resumer != nil {
		l.traits.MaxPayload = min(traits.MaxPayload, MaxResumedPayload)
		l.traits.Resets = true // until the wire has caught up
	}
	l.pacer = pacer{rtt: l.pacer.roundTrip()}
	l.pacer.init(traits.MaxInFlight)
	for _, c := range l.conns {
		c.QP.Copy = traits.Copy
	}
}

// serve returns when the link has ended, with what went wrong in the release of its wire. It takes l.mu.
func (l *link) serve() error {
	l.wire.Watch(l.watched, l.ready)
	l.mu.Lock()
	for l.driving || l.reading || l.flushing {
		l.awaitIdle()
	}
	l.detach()
	l.mu.Unlock()
	reach, err := l.wire.Close()

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open > 0 && !l.closed {
		l.t.broken.Add(1)
	}
	l.endConnections(reach)
	l.credit.resize(0)
	l.countBytes()
	l.notePath(Path{})
	l.stopClock()
	if l.farewell != nil {
		l.t.closing.Remove(l.farewell)
	}
	// Endpoints may refer to the link for a long time yet.
	l.wire, l.resumer, l.conns, l.sender, l.closers = nil, nil, nil, sender{}, fifo.Queue[handover]{}
	l.directLink, l.traits.Charge, l.traits.CloseWrite = directLink{}, nil, nil
	return err
}

// fail has the goroutine end the link. The first cause counts.
func (l *link) fail(cause error) {
	if l.cause == nil {
		l.cause = fmt.Errorf("the link has ended: %w", cause)
		l.stopJoining()
		l.stop()
	}
}

// alive reports whether the wire may be used.
func (l *link) alive() bool { return l.cause == nil }

func (l *link) endConnections(reach Reach) {
	l.acked = max(l.acked, min(reach.Least, l.sent))
	for _, c := range l.unsent() {
		c.retry(errUnsent)
	}
	for _, c := range l.conns {
		if c.Phase == soft.AwaitingReply && !c.QP.Closed() && c.lastFrame > reach.Most {
			c.retry(errUnsent)
		} else {
			c.loseLink()
		}
	}
}

var errNoPage = fmt.Errorf("%w: the system cannot allocate a page of the link's memory", cm.ErrBadMemory)
