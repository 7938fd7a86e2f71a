package load

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/meter"
	"github.com/wv/wv/irp"
)

// Step is the time that one step took for a batch of connections.
type Step struct {
	Name  string `json:"step"`
	Count int64  `json:"connections"`
	// Total runs from the first connection's start of the step to the last one's end.
	Total meter.Micros `json:"total_us"`
	// Max and Min are the times of the slowest and the quickest connection.
	Max meter.Micros `json:"max_us"`
	Min meter.Micros `json:"min_us"`
	// PerConnection is Total's share for each. It is below Min if they overlapped.
	PerConnection meter.Micros `json:"per_connection_us"`
}

// Steps takes InFlight connections through one step after another, in the manner of
// rdma-core's cmtime: create, connect, accept, disconnect and free. The accepts happen
// during the connects, and are left out if the server is not the run's own.
func (b Bench) Steps(ctx context.Context) ([]Step, error) {
	params := cm.Params{PrivateData: make([]byte, dataSize)}
	rand.Read(params.PrivateData)
	var create, connect, accept, disconnect, free stopwatch
	var actives, passives []*endpoint.Endpoint
	answer := func(ep *endpoint.Endpoint) {
		passives = append(passives, ep)
		accept.start(func() *irp.Request { return ep.Accept(params) })
	}
	_, err := b.between(params.PrivateData, answer, func(p *endpoint.Provider, addr string, stopServer func()) error {
		defer func() {
			stopServer()
			for _, ep := range slices.Concat(actives, passives) {
				ep.Free()
			}
		}()
		if _, err := findPath(ctx, p, addr); err != nil {
			return err
		}
		for range b.InFlight {
			began := time.Now()
			ep, err := p.NewEndpoint()
			if err != nil {
				return err
			}
			create.add(began)
			actives = append(actives, ep)
		}
		for _, ep := range actives {
			connect.start(func() *irp.Request { return ep.Connect(addr, params) })
		}
		if err := connect.wait(ctx); err != nil {
			return err
		}
		stopServer()
		accepted := accept.wait(ctx)
		for _, ep := range actives {
			disconnect.start(ep.Disconnect)
		}
		disconnected := disconnect.wait(ctx)
		for _, ep := range actives {
			began := time.Now()
			ep.Free()
			free.add(began)
		}
		return cmp.Or(accepted, disconnected)
	})
	if err != nil {
		return nil, err
	}
	steps := []Step{create.step("create"), connect.step("connect"), accept.step("accept"), disconnect.step("disconnect"), free.step("free")}
	return slices.DeleteFunc(steps, func(s Step) bool { return s.Count == 0 }), nil
}

// stopwatch times one step. One goroutine at a time calls start and wait.
type stopwatch struct {
	requests  []*irp.Request
	callbacks sync.WaitGroup

	mu           sync.Mutex
	starts, ends []time.Time
	took         []meter.Micros
}

// start times a call until its request is complete.
func (w *stopwatch) start(call func() *irp.Request) {
	began := time.Now()
	req := call()
	w.requests = append(w.requests, req)
	if !errors.Is(req.Err(), irp.ErrPending) {
		w.add(began) // A callback would add its wait for the scheduler.
		return
	}
	w.callbacks.Add(1)
	req.OnComplete(func(error) {
		w.add(began)
		w.callbacks.Done()
	})
}

// wait returns when every request is complete and counted.
func (w *stopwatch) wait(ctx context.Context) error {
	defer w.callbacks.Wait()
	return irp.WaitAll(ctx, w.requests...)
}

// add counts a connection that has just finished the step.
func (w *stopwatch) add(began time.Time) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.starts, w.ends, w.took = append(w.starts, began), append(w.ends, now), append(w.took, meter.Micros(now.Sub(began)))
}

func (w *stopwatch) step(name string) Step {
	count := int64(len(w.took))
	if count == 0 {
		return Step{}
	}
	total := slices.MaxFunc(w.ends, time.Time.Compare).Sub(slices.MinFunc(w.starts, time.Time.Compare))
	return Step{name, count, meter.Micros(total), slices.Max(w.took), slices.Min(w.took), meter.Mean(total, count)}
}
