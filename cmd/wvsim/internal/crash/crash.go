// Package crash races Free against Connect and Accept on sim, for "wvsim crash".
package crash

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/hook"
	"github.com/wv/wv/irp"
)

// Delay is the device delay of a race. It is longer than the shortest sleep
// of an idle process, so that even a lone trial can free during the device call.
const Delay = 3 * time.Millisecond

// lanes is how many trials run at once.
const lanes = 512

// freeTimes are the waits from a trial's call until its Free. They reach the call
// while it runs, before it starts, as it ends, and when the handshake is further on.
var freeTimes = [...]time.Duration{Delay / 6, Delay / 2, 0, Delay, 2 * Delay, 3 * Delay}

// Mode is one way to run the race.
type Mode string

// The modes are the fault, the fallback that avoids it, and the fix.
const (
	NoFlush Mode = "no-flush"
	Sync    Mode = "sync"
	Flush   Mode = "flush"
)

// Result is what a race saw.
type Result struct {
	Mode   Mode  `json:"mode"`
	Trials int64 `json:"trials"`
	// FreeWon counts the trials in which Free came before the handshake's end.
	FreeWon int64 `json:"freed_in_handshake"`
	// Leaked counts the endpoints, ids, requests and so on that outlived the race.
	Leaked int `json:"leaked"`
	// UseAfterDestroy counts the device calls that the fabric caught on a destroyed id.
	UseAfterDestroy int  `json:"use_after_destroy"`
	Interrupted     bool `json:"interrupted,omitzero"`
}

// Run runs the trials, and counts each in done, which starts at 0. It stops early
// when ctx ends. It is an error if a destroyed id is used in spite of the flush, and
// if a full run without the flush uses none, since then the trials prove nothing.
func Run(ctx context.Context, mode Mode, trials int64, done *atomic.Int64) (Result, error) {
	fabric := sim.NewFabric(sim.Config{DeviceDelay: Delay})
	r := &race{mode: mode, trials: trials, done: done}
	leaked, err := r.run(ctx, fabric)
	stats := fabric.Stats()
	result := Result{mode, done.Load(), r.freeWon.Load(), leaked + stats.IDs, stats.UseAfterDestroy, ctx.Err() != nil && done.Load() < trials}
	return result, cmp.Or(err, result.verdict(fabric.Violations()))
}

func (r Result) verdict(violations []error) error {
	switch {
	case r.Mode != NoFlush && len(violations) > 0:
		return fmt.Errorf("%d uses after destroy; the first fault: %w", r.UseAfterDestroy, violations[0])
	case r.Mode == NoFlush && r.UseAfterDestroy == 0 && !r.Interrupted:
		return fmt.Errorf("none of %d trials hit the race, so they prove nothing: run more", r.Trials)
	case r.Leaked > 0:
		return fmt.Errorf("%d objects leaked", r.Leaked)
	}
	return nil
}

// race frees the endpoints of one provider, the subject. Their peers are on another,
// which always flushes.
type race struct {
	mode          Mode
	subject, peer *endpoint.Provider
	peerAddr      string
	trials        int64
	next, freeWon atomic.Int64
	done          *atomic.Int64
}

// run returns when no worker is left that could use an id.
func (r *race) run(ctx context.Context, driver cm.Driver) (leaked int, err error) {
	config := endpoint.Config{Workers: lanes, MaxHandshakes: lanes}
	_, err = harness.WithProvider(driver, config, func(peer *endpoint.Provider) error {
		server, err := harness.Serve(peer, "peer:0", harness.AcceptUntilEnd)
		if err != nil {
			return err
		}
		r.peer, r.peerAddr = peer, server.Addr()
		config.Sync, config.Backlog = r.mode == Sync, 1
		leaked, err = harness.WithProvider(hook.Driver{Driver: driver, NoFlush: r.mode == NoFlush}, config, func(subject *endpoint.Provider) error {
			r.subject = subject
			running, ctx := errgroup.WithContext(ctx)
			for range min(r.trials, lanes) {
				running.Go(func() error { return r.lane(ctx) })
			}
			return running.Wait()
		})
		return errors.Join(err, server.Close())
	})
	return leaked, err
}

// lane runs one trial after another: the even ones on Connect, the odd on Accept.
func (r *race) lane(ctx context.Context) error {
	ln, err := r.subject.Listen("subject:0")
	if err != nil {
		return err
	}
	defer func() { _ = ln.Close() }() // never fails
	for i := r.next.Add(1) - 1; i < r.trials && ctx.Err() == nil; i = r.next.Add(1) - 1 {
		wait := freeTimes[i/2%int64(len(freeTimes))]
		if i%2 == 0 {
			err = r.againstConnect(wait)
		} else {
			err = r.againstAccept(ln, wait)
		}
		if err != nil {
			return err
		}
		r.done.Add(1)
	}
	return nil
}

func (r *race) againstConnect(wait time.Duration) error {
	ep, err := r.subject.NewEndpoint()
	if err != nil {
		return err
	}
	return r.trial(ep, wait, func() *irp.Request { return ep.Connect(r.peerAddr, cm.Params{}) })
}

func (r *race) againstAccept(ln *endpoint.Listener, wait time.Duration) error {
	peer, err := r.peer.NewEndpoint()
	if err != nil {
		return err
	}
	defer peer.Free()
	ctx, giveUp := context.WithTimeout(context.Background(), 10*time.Second)
	defer giveUp()
	peer.Connect(ln.Addr().String(), cm.Params{})
	ep, err := ln.GetRequest(ctx)
	if err != nil {
		return err
	}
	return r.trial(ep, wait, func() *irp.Request { return ep.Accept(cm.Params{}) })
}

// trial frees on a second goroutine, since in sync mode the call blocks this one.
func (r *race) trial(ep *endpoint.Endpoint, wait time.Duration, call func() *irp.Request) error {
	freed := make(chan struct{})
	go func() {
		time.Sleep(wait)
		ep.Free()
		close(freed)
	}()
	req := call()
	<-freed
	switch err := req.Err(); {
	case err == nil:
	case errors.Is(err, net.ErrClosed), r.mode == NoFlush: // where the trap's error may come first
		r.freeWon.Add(1)
	default:
		return fmt.Errorf("after Free: %w", err)
	}
	return nil
}
