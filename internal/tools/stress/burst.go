package stress

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// Burst issues many Connects at once, from one goroutine and with default settings.
type Burst struct {
	Driver cm.Driver
	// Listen is the server's address.
	Listen string
	// Connects is how many are issued before any is waited for.
	Connects int
	// Unanswered makes the server take no request, so that Close finds them all pending.
	Unanswered bool
}

// BurstResult is what a [Burst] cost, at both ends together.
type BurstResult struct {
	// Connect runs until all are established or, if unanswered, issued.
	Connect time.Duration
	// Bytes is the memory in use at that moment.
	Bytes int64
	// Close is the time to close the client's provider and then the server's.
	Close time.Duration
}

// Run fails unless every Connect succeeds or, if unanswered, lasts until Close.
func (b Burst) Run(ctx context.Context) (r BurstResult, err error) {
	before := Memory()
	client, err := endpoint.Open(b.Driver, endpoint.Config{})
	if err != nil {
		return r, err
	}
	defer client.Close()
	server, err := endpoint.Open(b.Driver, endpoint.Config{})
	if err != nil {
		return r, err
	}
	defer server.Close()
	ln, err := server.Listen(b.Listen)
	if err != nil {
		return r, err
	}

	begin := time.Now()
	if err := b.connect(ctx, client, ln); err != nil {
		return r, err
	}
	r.Connect = time.Since(begin)
	r.Bytes = Memory() - before
	if pending := client.Stats().Requests; b.Unanswered && pending != b.Connects {
		return r, fmt.Errorf("only %d of %d Connects are pending", pending, b.Connects)
	}

	begin = time.Now()
	err = errors.Join(client.Close(), server.Close())
	r.Close = time.Since(begin)
	return r, errors.Join(err, leaked(client, "Close"), leaked(server, "Close"))
}

func (b Burst) connect(ctx context.Context, client *endpoint.Provider, ln *endpoint.Listener) error {
	ctx, stop := context.WithCancel(ctx)
	accepted := make(chan error, 1)
	go func() { accepted <- b.accept(ctx, ln) }()
	err := b.dial(ctx, client, ln.Addr().String())
	if err != nil {
		stop()
	}
	defer stop()
	return errors.Join(err, <-accepted)
}

func (b Burst) dial(ctx context.Context, client *endpoint.Provider, addr string) error {
	connects := make([]*irp.Request, b.Connects)
	for i := range connects {
		ep, err := client.NewEndpoint()
		if err != nil {
			return err
		}
		connects[i] = ep.Connect(addr, cm.Params{})
	}
	if b.Unanswered {
		return nil
	}
	return irp.WaitAll(ctx, connects...)
}

func (b Burst) accept(ctx context.Context, ln *endpoint.Listener) error {
	if b.Unanswered {
		return nil
	}
	accepts := make([]*irp.Request, b.Connects)
	for i := range accepts {
		ep, err := ln.GetRequest(ctx)
		if err != nil {
			return err
		}
		accepts[i] = ep.Accept(cm.Params{})
	}
	return irp.WaitAll(ctx, accepts...)
}

// Memory returns the bytes of the process's live heap and stacks.
func Memory() int64 {
	runtime.GC()
	runtime.GC() // the second empties each sync.Pool
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

func leaked(p *endpoint.Provider, after string) error {
	if alive := p.Stats().Alive; alive != (endpoint.Alive{}) {
		return fmt.Errorf("still alive after %s: %+v", after, alive)
	}
	return nil
}
