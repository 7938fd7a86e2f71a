package link

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/internal/list"
)

// Config is what a driver decides.
type Config struct {
	Carrier Carrier
	// Network, PlainClients and CloseAwaitsHandshakes are those of [cm.Limits], and PrivateData is its three sizes, up to 512.
	Network               string
	PlainClients          bool
	CloseAwaitsHandshakes bool
	PrivateData           int

	// MaxConnections is how many connections a link to one of the listeners may carry.
	MaxConnections int
	// MaxLinks is how many links each listener holds, and MaxLinksName the driver's name for that. One
	// that has been unused for MinUnused makes way for a new one.
	MaxLinks     int
	MaxLinksName string
	MinUnused    time.Duration
	// IdleTimeout is how long a link without connections is kept.
	IdleTimeout time.Duration

	// MaxEarly is the field of [soft.Config].
	MaxEarly int32
	// MaxEarlyBytes, unless it is 0, bounds what a link holds beyond 64 KiB for each connection.
	MaxEarlyBytes int64
	// OwnPorts gives each connection of a client that is not bound a port of its own, as a label.
	OwnPorts bool
	// NoSpin keeps waiters and links from polling.
	NoSpin bool
}

type transport struct {
	Config
	soft.Domain
	soft.Pools
	regions     regions
	budget      *cm.Budget
	setUpLimit  time.Duration // how long one attempt at a wire may take
	began       time.Time
	pathChanged func(cm.PathChange)
	lookUp      func(ctx context.Context, host string) ([]netip.Addr, error)

	running sync.WaitGroup  // a goroutine for each link, and those of the routes
	setUps  context.Context // ends soon after Close
	giveUp  context.CancelFunc

	lingering linger.Set // connections that have ended, and wait for the peer to acknowledge
	closing   linger.Set // links that have only their last frames to send

	labels atomic.Uint32 // counts the ports for OwnPorts
	// See cm.Links.
	established, broken, pathChanges, stepsDown atomic.Int64
	directBytes, copiedBytes                    atomic.Int64
	onPath                                      [PathSharedMemory + 1]atomic.Int32

	mu     sync.Mutex
	links  list.List[link]
	routes map[Target]*route
	lanes  map[Target]*lanes // by the target of the first, for those that have several
	closed bool
	err    error // the first failure to release a wire
}

// Open returns the transport, which owns the carrier.
func Open(config Config, options cm.Options) cm.Transport {
	t := &transport{Config: config, budget: options.Budget, began: time.Now(), lookUp: hostport.LookUp, routes: make(map[Target]*route)}
	t.lanes, t.pathChanged = make(map[Target]*lanes), options.PathChanged
	t.setUpLimit = max(options.ConnectTimeout, 10*time.Second)
	t.lingering.Limit, t.closing.Limit = options.MaxLingering, math.MaxInt
	t.setUps, t.giveUp = context.WithCancel(context.Background())
	return t
}

// now returns the time since Open, which is cheaper to read than the time of day. It is never 0.
func (t *transport) now() time.Duration { return time.Since(t.began) + 1 }

func (t *transport) Limits() cm.Limits {
	return soft.Limits(cm.Limits{
		Network:               t.Network,
		ConnectData:           t.PrivateData,
		AcceptData:            t.PrivateData,
		RejectData:            t.PrivateData,
		EarlyMessages:         true,
		CompletesEarly:        true,
		PlainClients:          t.PlainClients,
		PostsAll:              true,
		CloseAwaitsHandshakes: t.CloseAwaitsHandshakes,
	})
}

func (t *transport) NewID(sink cm.Sink) (cm.ID, error) { return t.newConn(sink), nil }

func (t *transport) Links() cm.Links {
	t.mu.Lock()
	links := t.links.Values()
	t.mu.Unlock()
	for _, l := range links {
		l.mu.Lock()
		l.countBytes()
		l.mu.Unlock()
	}
	return cm.Links{
		Open: len(links), Established: t.established.Load(), Broken: t.broken.Load(),
		OnSharedMemory: int(t.onPath[PathSharedMemory].Load()), OnRDMA: int(t.onPath[PathRDMA].Load()), OnTCP: int(t.onPath[PathTCP].Load()),
		WireChanges: t.pathChanges.Load(), StepsDown: t.stepsDown.Load(),
		DirectBytes: t.directBytes.Load(), CopiedBytes: t.copiedBytes.Load(),
	}
}

// Close lets each link send its last frames, and hear what the peer has taken in. A client that has been
// admitted has a moment to finish its set-up, so that it can be told that its request was not seen.
func (t *transport) Close(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() {
		t.lingering.Hurry()
		t.closing.Hurry()
		t.giveUp()
	})
	defer stop()
	limit := time.AfterFunc(farewellTime, t.giveUp)
	defer limit.Stop()
	t.lingering.Close()
	t.closing.Close()

	t.mu.Lock()
	t.closed = true
	links := t.links.Values()
	for _, r := range t.routes {
		r.close()
	}
	t.mu.Unlock()
	for _, l := range links {
		l.close()
	}
	t.running.Wait()
	t.giveUp()
	return errors.Join(t.err, t.Carrier.Close())
}

// start runs a link's life on a goroutine of its own. setUp gives it its wire, and reports whether
// it could. start needs t.mu.
func (t *transport) start(l *link, setUp func() bool) {
	t.links.PushBack(&l.member, l)
	t.running.Go(func() {
		var err error
		if ready := setUp(); ready {
			err = l.serve()
		}
		if l.listener != nil {
			l.listener.forget(l)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.links.Remove(&l.member)
		t.err = cmp.Or(t.err, err)
	})
}
