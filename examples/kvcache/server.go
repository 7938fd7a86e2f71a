package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// leaseTerm is how long a client may hold a slot. After that it loses its connection.
const leaseTerm = 30 * time.Second

var errExpired = fmt.Errorf("a lease was held for %v", leaseTerm)

// Server is a cache whose values lie in one arena. The arena has no key of its own, so a client
// reaches only what it has on lease.
type Server struct {
	arena *endpoint.Region
	store *store
	log   *slog.Logger
}

// NewServer returns a cache of so many values, each of up to slotSize bytes. It needs Close.
func NewServer(p *endpoint.Provider, slots, slotSize int, log *slog.Logger) (*Server, error) {
	if !p.Limits().Grants {
		return nil, fmt.Errorf("%w: a server needs grants, and this transport or device has none", errors.ErrUnsupported)
	}
	if slots < 1 || slotSize < 1 || slots > math.MaxInt/slotSize {
		return nil, fmt.Errorf("an arena cannot have %d slots of %d bytes", slots, slotSize)
	}
	arena, err := p.Alloc(slots*slotSize, cm.Local)
	if err != nil {
		return nil, err
	}
	return &Server{arena, newStore(slots, slotSize), log}, nil
}

// Close releases the arena.
func (s *Server) Close() error { return s.arena.Close() }

// Serve returns when ctx has ended, which is no error, or ln has. Its connections are then freed.
func (s *Server) Serve(ctx context.Context, ln *endpoint.Listener) error {
	var sessions sync.WaitGroup
	defer sessions.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		ep, err := ln.GetRequest(ctx)
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		sessions.Go(func() {
			c := session{Server: s, ep: ep, leases: map[uint32]lease{}}
			defer c.close()
			if err := c.run(ctx); err != nil && ctx.Err() == nil {
				s.log.Warn("lost a client", "addr", ep.RemoteAddr(), "err", err)
			}
		})
	}
}

// session is one connection. One goroutine serves it.
type session struct {
	*Server
	ep     *endpoint.Endpoint
	leases map[uint32]lease // by the key of their grants
	cancel context.CancelCauseFunc
}

type lease struct {
	op     op
	value  *value
	expiry *time.Timer
}

// receive is room for one message.
type receive struct {
	req  *irp.Request
	buf  [maxRequest]byte
	info cm.MessageInfo
}

func (r *receive) post(ep *endpoint.Endpoint) { r.req = ep.RecvInfo(r.buf[:], &r.info) }

// run returns nil if the client has left in order.
func (c *session) run(ctx context.Context) error {
	if !bytes.HasPrefix(c.ep.PrivateData(), handshake.PrivateData) {
		return errors.Join(errProtocol, c.ep.Reject(handshake.PrivateData))
	}
	ctx, c.cancel = context.WithCancelCause(ctx)
	defer c.cancel(nil)
	var receives [depth]receive
	for i := range receives {
		receives[i].post(c.ep)
	}
	err := c.ep.Accept(handshake).Wait(ctx)
	for i := 0; err == nil; i = (i + 1) % depth {
		err = c.answer(ctx, &receives[i])
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, cm.ErrDisconnected):
		return c.ep.NotifyDisconnect().Wait(ctx)
	}
	return err
}

func (c *session) answer(ctx context.Context, r *receive) error {
	if err := r.req.Wait(ctx); err != nil {
		return err
	}
	message, err := c.handle(r.buf[:r.req.N()], r.info)
	if err != nil {
		return err
	}
	r.post(c.ep) // first, since the reply lets the client send again
	return c.ep.Send(message).Wait(ctx)
}

// handle returns the reply. An error ends the connection.
func (c *session) handle(message []byte, info cm.MessageInfo) ([]byte, error) {
	if l, ok := c.leases[info.Key]; ok && info.Invalidated {
		if l.op == opPut {
			c.store.publish(l.value)
		}
		c.endLease(info.Key)
		return reply(0, cm.Remote{}), nil
	}
	r, err := parseRequest(message)
	if err != nil || len(c.leases) == depth {
		return nil, errProtocol
	}
	v, refusal := c.store.acquire(r)
	if v == nil {
		return reply(refusal, cm.Remote{}), nil
	}
	right := cm.RemoteRead
	if r.op == opPut {
		right = cm.RemoteWrite
	}
	// The grant needs no Close, since the client's last message ends it, or else Free.
	g, err := c.arena.Grant(c.ep, v.low, v.high, right)
	if err != nil {
		c.store.release(v)
		return nil, err
	}
	c.leases[g.Remote().Key] = lease{r.op, v, time.AfterFunc(leaseTerm, func() { c.cancel(errExpired) })}
	return reply(0, g.Remote()), nil
}

// endLease follows the end of its grant.
func (c *session) endLease(key uint32) {
	l := c.leases[key]
	delete(c.leases, key)
	l.expiry.Stop()
	c.store.release(l.value)
}

func (c *session) close() {
	c.ep.Free() // first, so that no late Write reaches a slot that is somebody else's by then
	for key := range c.leases {
		c.endLease(key)
	}
}
