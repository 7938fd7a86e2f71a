package main

import (
	"context"
	"log/slog"
	"sync"

	"github.com/wv/wv/endpoint"
)

// maxConnections is enough for 14 hosts that each have all their queues.
const maxConnections = 128

// target is a subsystem with one disk. Each host that connects gets a controller, and makes a
// connection for each of that controller's queues.
type target struct {
	provider *endpoint.Provider
	nqn      string
	disk     *disk
	log      *slog.Logger

	mu          sync.Mutex
	controllers map[uint16]*controller
	lastID      uint16
}

func newTarget(p *endpoint.Provider, nqn string, d *disk, log *slog.Logger) *target {
	return &target{provider: p, nqn: nqn, disk: d, log: log, controllers: map[uint16]*controller{}}
}

// serve returns when ctx has ended or the listener has failed, and every connection is freed.
func (t *target) serve(ctx context.Context, ln *endpoint.Listener) error {
	var queues sync.WaitGroup
	defer queues.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		ep, err := ln.GetRequest(ctx)
		if err != nil && ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		queues.Go(func() {
			defer ep.Free()
			r, reason := parseRequest(ep.PrivateData())
			if reason != accepted {
				t.log.Warn("bad request", "from", ep.RemoteAddr(), "reason", reason)
				_ = ep.Reject(reason.rejectData()) // which fails only if the host has gone
				return
			}
			cause := t.serveQueue(ctx, ep, r)
			t.log.Info("queue ended", "from", ep.RemoteAddr(), "queue", r.id, "cause", cause)
		})
	}
}
