package endpoint

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"reflect"
	"sync"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint/internal/regpool"
	"github.com/wv/wv/internal/hook"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/workqueue"
)

// Provider owns one transport and all that is made on it. It is one trust domain:
// memory registered for remote access is open to each of its peers that has the key.
type Provider struct {
	config               Config
	opened               time.Time
	transport            cm.Transport
	limits               cm.Limits
	budget               *cm.Budget
	stages               bool // the transport needs registered memory
	maxChain, maxBuffers int
	ledger               *hook.Ledger    // nil unless a test looks for leaks
	noFlush              bool            // see hook.Driver
	hurried              context.Context // ends when Close is to wait no longer for peers
	hurry                context.CancelFunc
	queue                *workqueue.Queue
	memory               *regpool.Pool
	log                  *logQueue

	_          cpu.CacheLinePad // keeps the above, which only gets read, apart from what changes
	handshakes handshakes
	closer     closer
	totals     totals
	deliveries deliveries

	mu        sync.Mutex
	stage     stage
	callers   int       // calls between enter and leave
	quiet     sync.Cond // callers fell to 0
	endpoints list.List[Endpoint]
	listeners list.List[Listener]
	pools     list.List[RecvPool]
	plain     list.List[PlainConn]
	freed     Traffic // of the endpoints that have left the list
	serial    uint64  // the newest endpoint's
}

// stage is how far the provider is on its way to closing. It only moves forward.
type stage uint8

const (
	serving  stage = iota
	draining       // no new listeners
	closing        // nothing new at all
)

// Open opens the driver's transport and starts the workers.
func Open(driver cm.Driver, config Config) (*Provider, error) {
	hooks, hooked := driver.(hook.Driver)
	if hooked {
		driver = hooks.Driver
	}
	if v := reflect.ValueOf(driver); driver == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("open provider: the driver is nil")
	}
	if err := config.complete(); err != nil {
		return nil, fmt.Errorf("open provider: %w", err)
	}
	budget := cm.NewBudget(config.MaxBuffered)
	var p *Provider // A transport has no link before it is given an id or a listener.
	t, err := driver.Open(cm.Options{
		ConnectTimeout: config.ConnectTimeout, MaxLingering: config.MaxEndpoints, Budget: budget,
		PathChanged: func(c cm.PathChange) { p.log.pathChanged(c) },
	})
	if err != nil {
		return nil, fmt.Errorf("open provider: %w", err)
	}
	p = &Provider{
		config:    config,
		ledger:    hooks.Ledger,
		noFlush:   hooks.NoFlush,
		transport: t,
		budget:    budget,
		limits:    t.Limits(),
		queue:     workqueue.New(config.Workers),
		memory:    regpool.New(t, config.MaxRegistered),
		log:       newLogQueue(config.Logger, t.Limits().Network),
	}
	p.quiet.L = &p.mu
	p.opened = time.Now()
	p.handshakes.init(config, p.now)
	p.hurried, p.hurry = context.WithCancel(context.Background())
	p.stages, p.maxBuffers = p.limits.MaxUnregistered < p.limits.MaxMessage, max(p.limits.MaxBuffers, 1)
	p.maxChain = max(p.limits.MaxChain, 1)
	if p.limits.PostsAll {
		p.maxChain = math.MaxInt32
	}
	return p, nil
}

// Limits describes the provider's transport.
func (p *Provider) Limits() cm.Limits { return p.limits }

// now returns the time since Open, which is cheaper to read and to keep than the time of day.
func (p *Provider) now() time.Duration { return time.Since(p.opened) }

// enter admits a call to the transport, unless the provider has reached stage s.
func (p *Provider) enter(s stage) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stage >= s {
		return false
	}
	p.callers++
	return true
}

func (p *Provider) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.callers--; p.callers == 0 {
		p.quiet.Broadcast()
	}
}

func (p *Provider) add(ep *Endpoint) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.stage == closing:
		return net.ErrClosed
	case p.endpoints.Len() >= p.config.MaxEndpoints:
		return fmt.Errorf("%w: %d endpoints are alive, which is Config.MaxEndpoints", cm.ErrLimit, p.endpoints.Len())
	}
	p.serial++
	ep.serial = p.serial
	p.endpoints.PushBack(&ep.member, ep)
	return nil
}

// remove takes a freed endpoint off the list, and keeps its traffic in the totals.
func (p *Provider) remove(ep *Endpoint, done *Traffic) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.freed.add(done)
	p.endpoints.Remove(&ep.member)
}

// Endpoints returns those that are not yet freed, oldest first, including the requests in a
// backlog. It is for looking at them: each still belongs to whoever has made or will get it.
func (p *Provider) Endpoints() []*Endpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.endpoints.Values()
}
