package endpoint

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint/internal/regpool"
	"github.com/wv/wv/internal/gate"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/internal/poll"
)

// RecvPool is receives that many endpoints share, so that an idle one holds no buffer. Its
// methods are safe for concurrent use.
//
// Where messages can wait ([cm.Limits.EarlyMessages]), the pool is fair. No endpoint gets a buffer
// while it holds as many as are free, so it has at most half of them, rounded up. One that holds
// none gets its next message, unless as many endpoints hold one as there are buffers. And when a
// connection ends, all its messages come at once, followed by its end. In those two cases a message
// that finds no buffer has memory of its own. That counts towards [Config.MaxBuffered] until
// the message is released.
//
// Elsewhere, keep a buffer free for every message that the peers may send.
type RecvPool struct {
	provider *Provider
	inner    cm.RecvPool
	region   *regpool.Region
	buffers  []byte
	size     int
	member   list.Node[RecvPool] // guarded by provider.mu

	gate     gate.Gate // of inner
	arrivals *poll.Queue[arrival]
	releases []atomic.Uint32 // how often each slot has been released
	filled   uint32          // how often any has been filled; guarded by the lock of arrivals
	closer   closer

	mu        sync.Mutex
	endpoints list.List[attachment]
}

// arrival is a message, or with a negative slot an endpoint's end.
type arrival struct {
	from  *attachment
	slot  int
	bytes []byte
	info  cm.MessageInfo
}

// Message is what [RecvPool.Next] returns.
type Message struct {
	// Endpoint is where it came from, which may have been freed since.
	Endpoint *Endpoint
	// Bytes is valid until Release.
	Bytes []byte
	// Info says whether it is immediate data, or has ended a grant.
	Info cm.MessageInfo
	// Ended is true if this is no message, but the end of the endpoint's connection. That
	// follows all its messages, and Err is then what NotifyDisconnect would give. An endpoint
	// that is freed before its end has none, and after Free the provider's Close tells of a loss too.
	Ended bool
	Err   error

	pool     *RecvPool
	slot     int
	releases *atomic.Uint32 // how often the slot has been released
	earlier  uint32         // how often that was before this message
}

// NewRecvPool returns a pool of count buffers, for messages of up to size bytes. The memory is
// registered. The error matches [errors.ErrUnsupported] unless [cm.Limits.RecvPools] is set.
func (p *Provider) NewRecvPool(count, size int) (*RecvPool, error) {
	pool, err := p.newRecvPool(count, size)
	return pool, p.opError("new receive pool", nil, err)
}

func (p *Provider) newRecvPool(count, size int) (*RecvPool, error) {
	switch {
	case !p.limits.RecvPools:
		return nil, errors.ErrUnsupported
	case count < 1 || size < 1:
		return nil, fmt.Errorf("the pool is %d buffers of %d bytes, want at least 1 of each", count, size)
	case count > MaxPending || size > p.limits.MaxMessage || size > math.MaxInt/count:
		return nil, fmt.Errorf("%w: the pool is %d buffers of %d bytes, and the most is %d of %d", cm.ErrLimit, count, size, MaxPending, p.limits.MaxMessage)
	}
	if entered := p.enter(closing); !entered {
		return nil, net.ErrClosed
	}
	defer p.leave()
	if err := p.memory.Check(int64(count * size)); err != nil {
		return nil, err
	}
	buffers, err := allocate(count * size)
	if err != nil {
		return nil, err
	}
	pool := &RecvPool{provider: p, buffers: buffers, size: size, arrivals: poll.NewQueue[arrival](), releases: make([]atomic.Uint32, count)}
	if pool.region, err = p.memory.Open(buffers, cm.Local); err != nil {
		return nil, err
	}
	if pool.inner, err = p.transport.NewRecvPool(buffers, size, pool.region.Local()); err != nil {
		return nil, errors.Join(err, pool.region.Close())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pools.PushBack(&pool.member, pool)
	p.ledger.Add("receive pool", pool)
	return pool, nil
}

// Next returns the next message or end, of any endpoint. Each endpoint's come in order. It
// fails only if there is none and ctx has ended or the pool is closed, and cancels nothing.
func (pool *RecvPool) Next(ctx context.Context) (Message, error) {
	var next [1]arrival
	if _, err := pool.arrivals.Wait(ctx, next[:]); err != nil {
		return Message{}, pool.provider.opError("next message", nil, err)
	}
	a := &next[0]
	if a.slot < 0 {
		return Message{Endpoint: a.from.ep, Ended: true, Err: a.from.end()}, nil
	}
	m := Message{Endpoint: a.from.ep, Bytes: a.bytes, Info: a.info, pool: pool, slot: a.slot}
	if a.slot < len(pool.releases) {
		m.Bytes, m.releases = a.bytes[:len(a.bytes):pool.size], &pool.releases[a.slot]
	} else {
		m.releases = new(atomic.Uint32)
	}
	m.earlier = m.releases.Load()
	return m, nil
}

// Release gives the message's buffer back to the pool. A second call, also on a copy, fails
// with [ErrState] and changes nothing. For an end it does nothing.
func (m Message) Release() error {
	pool := m.pool
	if pool == nil {
		return nil
	}
	if first := m.releases.CompareAndSwap(m.earlier, m.earlier+1); !first {
		return pool.provider.opError("release", nil, fmt.Errorf("%w: the message has been released already", ErrState))
	}
	if open := pool.gate.Enter(); open {
		defer pool.gate.Leave()
		pool.inner.Post(m.slot)
	}
	return nil
}

var errPoolClosed = fmt.Errorf("%w: its receive pool was closed", cm.ErrDisconnected)

// Close ends the connections of the endpoints that use the pool, which still need Free. Next
// returns what has arrived, and then fails with [net.ErrClosed]. Those messages stay valid.
// Close may be called again, and after the provider's.
func (pool *RecvPool) Close() error {
	defer pool.provider.ledger.Remove(pool)
	return pool.provider.opError("close receive pool", nil, pool.close())
}

func (pool *RecvPool) close() error {
	return pool.closer.do(func() error {
		pool.gate.Close()
		pool.gate.Wait()
		pool.mu.Lock()
		attached := pool.endpoints.Values()
		pool.mu.Unlock()
		for _, a := range attached {
			a.ep.losePool()
		}
		err := errors.Join(pool.inner.Close(), pool.region.Close())
		pool.arrivals.Close()
		p := pool.provider
		p.mu.Lock()
		defer p.mu.Unlock()
		p.pools.Remove(&pool.member)
		return err
	})
}
