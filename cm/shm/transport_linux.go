package shm

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/list"
)

const network = "shm"

// transport owns the links.
//
// Lock order:
//
//	conn.Mu
//	  listener.mu
//	    transport.mu
//	      link.mu
//	        the reservation's lock, or pool.mu
//	  the domain's lock, or that of the lingering set
type transport struct {
	Driver
	soft.Domain
	soft.Pools
	linger.Set
	running sync.WaitGroup // one goroutine for each link
	labels  atomic.Uint32  // counts the ports given to unbound clients

	mu     sync.Mutex
	links  list.List[link]
	routes map[string]*link // the outgoing links that take new connections, by target
	err    error            // the first failure to release a reservation
}

func open(d Driver, options cm.Options) (cm.Transport, error) {
	return &transport{Driver: d, Set: linger.Set{Limit: options.MaxLingering}, routes: make(map[string]*link)}, nil
}

func (t *transport) Limits() cm.Limits {
	return soft.Limits(cm.Limits{
		Network:        network,
		ConnectData:    maxPrivateData,
		AcceptData:     maxPrivateData,
		RejectData:     maxPrivateData,
		EarlyMessages:  true,
		CompletesEarly: true,
	})
}

func (t *transport) NewID(sink cm.Sink) (cm.ID, error) { return t.newConn(sink), nil }

func (t *transport) Links() cm.Links { return cm.Links{} }

// Close waits for peers only to confirm: what was sent stays in their own mappings.
func (t *transport) Close(ctx context.Context) error {
	stop := context.AfterFunc(ctx, t.Hurry)
	defer stop()
	t.Set.Close()
	t.Wait()
	t.mu.Lock()
	for _, l := range t.links.Values() {
		l.shut(net.ErrClosed)
	}
	t.mu.Unlock()
	t.running.Wait()
	return t.err
}

// route gives c a place on the link to its target, which it starts if there is none.
// It needs c.Mu.
func (t *transport) route(c *conn) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l := t.routes[c.Target]; l != nil {
		if err := l.join(c); !errors.Is(err, errStale) {
			return err
		}
	}
	l := &link{t: t, side: client, target: c.Target}
	t.routes[c.Target] = l
	err := l.join(c)
	t.start(l)
	return err
}

// start runs l's goroutine. It needs t.mu.
func (t *transport) start(l *link) {
	t.links.PushBack(&l.member, l)
	t.running.Go(func() {
		err := l.run()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.links.Remove(&l.member)
		if t.routes[l.target] == l {
			delete(t.routes, l.target)
		}
		t.err = cmp.Or(t.err, err)
	})
}
