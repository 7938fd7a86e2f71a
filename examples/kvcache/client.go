package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// Client calls one server, from any number of goroutines. If the connection is lost it makes
// another, and repeats each call that was under way until that call's context ends.
type Client struct {
	provider *endpoint.Provider
	addr     string
	life     context.Context // ends at Close
	stop     context.CancelFunc
	lanes    chan *lane // the idle ones; Close takes them all
	closing  sync.Once

	mu sync.Mutex // held while dialling, and while a message and its reply's receive are posted
	ep *endpoint.Endpoint
}

// lane is what one call needs. Using it again spares the batch its allocations.
type lane struct {
	ep    *endpoint.Endpoint
	batch *endpoint.Batch
	reply [replySize]byte
}

// Dial connects to a server. The client needs Close.
func Dial(ctx context.Context, p *endpoint.Provider, addr string) (*Client, error) {
	ep, err := p.Dial(ctx, addr, handshake)
	if err != nil {
		return nil, err
	}
	c := &Client{provider: p, addr: addr, ep: ep, lanes: make(chan *lane, depth)}
	c.life, c.stop = context.WithCancel(context.Background())
	for range depth {
		c.lanes <- new(lane)
	}
	return c, nil
}

// Close fails the calls that are under way, and returns when they are done.
func (c *Client) Close() {
	c.closing.Do(func() {
		c.stop()
		for range depth {
			<-c.lanes
		}
		c.ep.Free()
	})
}

// Call is a Put or Get that has started. Its pieces belong to it until it is done.
type Call struct {
	ctx  context.Context
	done chan struct{}
	n    int
	err  error
}

// Wait returns the length of the value, or an error as soon as the call's context ends. A
// transfer can't be recalled without ending its connection, and with it the other calls. So a
// call that has timed out may still take effect, and uses its pieces until [Call.Done].
func (call *Call) Wait() (int, error) {
	select {
	case <-call.done:
	case <-call.ctx.Done():
	}
	select {
	case <-call.done:
		return call.n, call.err
	default:
		return 0, call.ctx.Err()
	}
}

// Done is closed when the pieces are the caller's again.
func (call *Call) Done() <-chan struct{} { return call.done }

// Put stores the pieces, one after the other, as the key's value. On a NIC, slices of an
// [endpoint.Region] are fastest. Like Get, it first waits until fewer than depth calls are under way.
func (c *Client) Put(ctx context.Context, key string, pieces [][]byte) *Call {
	return c.start(ctx, request{op: opPut, key: key}, pieces)
}

// Get fills the pieces, one after the other, with the key's value.
func (c *Client) Get(ctx context.Context, key string, pieces [][]byte) *Call {
	return c.start(ctx, request{op: opGet, key: key}, pieces)
}

func (c *Client) start(ctx context.Context, r request, pieces [][]byte) *Call {
	call := &Call{ctx: ctx, done: make(chan struct{})}
	finish := func(n int, err error) {
		call.n, call.err = n, err
		close(call.done)
	}
	if len(r.key) > maxKey {
		finish(0, fmt.Errorf("the key has %d bytes, and the most is %d", len(r.key), maxKey))
		return call
	}
	for _, piece := range pieces {
		r.size += uint64(len(piece))
	}
	select {
	case l := <-c.lanes:
		go func() {
			finish(c.persist(ctx, l, r, pieces))
			c.lanes <- l
		}()
	case <-ctx.Done():
		finish(0, ctx.Err())
	case <-c.life.Done():
		finish(0, net.ErrClosed)
	}
	return call
}

// persist tries the call until the server has answered it.
func (c *Client) persist(ctx context.Context, l *lane, r request, pieces [][]byte) (int, error) {
	for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, time.Second) {
		switch err := c.connect(l); {
		case errors.Is(err, net.ErrClosed): // the provider is closed
			return 0, err
		case err == nil:
			n, err := c.try(l, r, pieces)
			if !lost(err) {
				return n, err
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		case <-c.life.Done():
			return 0, net.ErrClosed
		}
	}
	return 0, ctx.Err()
}

// lost reports whether err is the end of a connection, where another may do better. The peer
// may have ended it, or another call, or Close.
func lost(err error) bool {
	ended := errors.Is(err, cm.ErrDisconnected) || errors.Is(err, net.ErrClosed) || errors.Is(err, context.Canceled)
	return ended && !errors.Is(err, cm.ErrBadMemory)
}

// try does not heed the call's context, since it must end any lease that it has asked for.
func (c *Client) try(l *lane, r request, pieces [][]byte) (int, error) {
	l.batch.Send(r.marshal())
	lease, err := c.exchange(l)
	if err != nil {
		return 0, err
	}
	if lease.Len > r.size || r.op == opPut && lease.Len < r.size {
		l.ep.Free()
		return 0, errProtocol
	}
	move, rest := l.batch.Read, lease
	if r.op == opPut {
		move = l.batch.Write
	}
	for i := 0; rest.Len > 0; i++ {
		n := min(uint64(len(pieces[i])), rest.Len)
		move(pieces[i][:n], rest)
		rest = rest.Slice(n, rest.Len)
	}
	l.batch.SendInvalidate(lease.Key)
	if _, err := c.exchange(l); err != nil {
		return 0, err
	}
	return int(lease.Len), nil
}

// connect gives the lane a live connection.
func (c *Client) connect(l *lane) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ep.State() != endpoint.Connected {
		c.ep.Free()
		ep, err := c.provider.Dial(c.life, c.addr, handshake)
		if err != nil {
			return err
		}
		c.ep = ep
	}
	if l.ep != c.ep {
		l.ep, l.batch = c.ep, c.ep.NewBatch()
	}
	return nil
}

// exchange posts the lane's batch, which ends with a message, and returns the reply to that.
// Replies come in order, so each finds its own receive.
func (c *Client) exchange(l *lane) (cm.Remote, error) {
	c.mu.Lock()
	received := l.ep.Recv(l.reply[:])
	sent := l.batch.Post()
	c.mu.Unlock()
	err := sent.Wait(c.life)
	if err == nil {
		err = received.Wait(c.life)
	}
	if err != nil {
		l.ep.Free() // which also takes the receive back
		return cm.Remote{}, err
	}
	return parseReply(l.reply[:received.N()])
}
