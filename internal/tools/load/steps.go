package load

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// Step is the time that one step took for a batch of connections.
type Step struct {
	Name  string
	Count int
	// Total runs from the first connection's start of the step to the last one's end.
	Total time.Duration
	// Max and Min are the times of the slowest and the quickest connection.
	Max, Min time.Duration
}

// PerConnection returns Total's share for each. It is below Min if they overlapped.
func (s Step) PerConnection() time.Duration { return mean(s.Total, int64(s.Count)) }

// Steps takes InFlight connections through one step after another, in the manner of
// rdma-core's cmtime: create, connect, accept, disconnect and free. The accepts happen
// during the connects, and are left out if the server is not the run's own.
func (b Bench) Steps(ctx context.Context) (steps []Step, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	client, err := endpoint.Open(b.Driver, b.Config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, client.Close()) }()

	params := cm.Params{PrivateData: make([]byte, dataSize)}
	rand.Read(params.PrivateData)
	var create, connect, accept, disconnect, free stopwatch
	var accepting sync.WaitGroup
	if b.Connect == "" {
		server, failed := endpoint.Open(b.Driver, b.Config)
		if failed != nil {
			return nil, failed
		}
		defer func() {
			err = errors.Join(err, server.Close())
			accepting.Wait()
		}()
		ln, failed := server.Listen(cmp.Or(b.Listen, "127.0.0.1:0"))
		if failed != nil {
			return nil, failed
		}
		b.Connect = dialable(ln.Addr().String())
		accepting.Go(func() { acceptBatch(ctx, ln, params, b.InFlight, &accept) })
	}

	eps := make([]*endpoint.Endpoint, b.InFlight)
	for i := range eps {
		began := time.Now()
		if eps[i], err = client.NewEndpoint(); err != nil {
			return nil, err
		}
		create.add(began, nil)
	}
	for _, ep := range eps {
		connect.start(func() *irp.Request { return ep.Connect(b.Connect, params) })
	}
	if err := connect.wait(ctx); err != nil {
		return nil, err
	}
	accepting.Wait()
	for _, ep := range eps {
		disconnect.start(ep.Disconnect)
	}
	if err := cmp.Or(disconnect.wait(ctx), accept.err); err != nil {
		return nil, err
	}
	for _, ep := range eps {
		began := time.Now()
		ep.Free()
		free.add(began, nil)
	}

	names := [...]string{"create", "connect", "accept", "disconnect", "free"}
	for i, w := range [...]*stopwatch{&create, &connect, &accept, &disconnect, &free} {
		if w.step.Name = names[i]; w.step.Count > 0 {
			steps = append(steps, w.step)
		}
	}
	return steps, leakError(alive(client))
}

// acceptBatch accepts n requests that carry params' data. Closing the provider frees them.
func acceptBatch(ctx context.Context, ln *endpoint.Listener, params cm.Params, n int, w *stopwatch) {
	for len(w.requests) < n {
		ep, err := ln.GetRequest(ctx)
		if err != nil {
			break // and the Connects fail
		}
		if equalPadded(ep.PrivateData(), params.PrivateData) {
			w.start(func() *irp.Request { return ep.Accept(params) })
		} else {
			ep.Free()
		}
	}
	_ = w.wait(ctx) // w keeps it
}

// stopwatch times one step. One goroutine calls start and wait.
type stopwatch struct {
	requests  []*irp.Request
	callbacks sync.WaitGroup

	mu          sync.Mutex
	step        Step
	first, last time.Time
	err         error
}

// start times a call until its request is complete.
func (w *stopwatch) start(call func() *irp.Request) {
	began := time.Now()
	req := call()
	w.requests = append(w.requests, req)
	if err := req.Err(); !errors.Is(err, irp.ErrPending) {
		w.add(began, err) // a callback would add its wait for the scheduler
		return
	}
	w.callbacks.Add(1)
	req.OnComplete(func(err error) {
		w.add(began, err)
		w.callbacks.Done()
	})
}

// wait returns the first error, once every request is complete and counted.
func (w *stopwatch) wait(ctx context.Context) error {
	_ = irp.WaitAll(ctx, w.requests...) // add sees each error
	w.callbacks.Wait()
	return w.err
}

// add counts a connection that has just finished the step.
func (w *stopwatch) add(began time.Time, err error) {
	now := time.Now()
	took, s := now.Sub(began), &w.step
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.Count++; s.Count == 1 {
		w.first, s.Min = began, took
	}
	if began.Before(w.first) {
		w.first = began
	}
	if now.After(w.last) {
		w.last = now
	}
	s.Total, s.Max, s.Min = w.last.Sub(w.first), max(s.Max, took), min(s.Min, took)
	w.err = cmp.Or(w.err, err)
}
