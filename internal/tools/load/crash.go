package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// CrashDelay is the device delay of a [Crash]. It is longer than the shortest sleep
// of an idle process, so that even a lone trial can free during the device call.
const CrashDelay = 3 * time.Millisecond

// crashLanes is how many trials run at once.
const crashLanes = 512

// freeTimes are the waits from a trial's call until its Free. They reach the call
// while it runs, before it starts, as it ends, and when the handshake is further on.
var freeTimes = [...]time.Duration{CrashDelay / 6, CrashDelay / 2, 0, CrashDelay, 2 * CrashDelay, 3 * CrashDelay}

// Crash is one way to run the race between Free and a Connect or Accept, on sim.
type Crash struct {
	Name          string
	Sync, NoFlush bool
}

// Crashes are the fault, the fallback that avoids it, and the fix.
var Crashes = []Crash{{Name: "no-flush", NoFlush: true}, {Name: "sync", Sync: true}, {Name: "flush"}}

// CrashResult is what a [Crash] saw.
type CrashResult struct {
	Trials int64
	// FreeWon counts the trials in which Free came before the handshake's end.
	FreeWon int64
	// UseAfterDestroy counts the device calls that the fabric caught on a destroyed id.
	UseAfterDestroy int
	// Leaked is as in [Result].
	Leaked int
}

// Run runs the trials, and counts each in done, which starts at 0. It stops early
// when ctx ends. It is an error if a destroyed id is used in spite of the flush, and
// if a full run without the flush uses none, since then the trials prove nothing.
func (c Crash) Run(ctx context.Context, trials int64, done *atomic.Int64) (CrashResult, error) {
	fabric := sim.NewFabric(sim.Config{DeviceDelay: CrashDelay})
	r := &race{Crash: c, trials: trials, done: done}
	leaked, err := r.run(ctx, fabric)
	stats := fabric.Stats()
	result := CrashResult{Trials: done.Load(), FreeWon: r.freeWon.Load(), UseAfterDestroy: stats.UseAfterDestroy, Leaked: leaked + stats.IDs}
	return result, cmp.Or(err, c.verdict(result, trials, fabric.Violations()))
}

func (c Crash) verdict(r CrashResult, trials int64, violations []error) error {
	switch {
	case !c.NoFlush && len(violations) > 0:
		return fmt.Errorf("%d uses after destroy; the first fault: %w", r.UseAfterDestroy, violations[0])
	case c.NoFlush && r.UseAfterDestroy == 0 && r.Trials == trials:
		return fmt.Errorf("none of %d trials hit the race, so they prove nothing: run more", trials)
	}
	return leakError(r.Leaked)
}

// race frees the endpoints of one provider, the subject. Their peers are on another,
// which always flushes.
type race struct {
	Crash
	subject, peer *endpoint.Provider
	peerAddr      string
	trials        int64
	next, freeWon atomic.Int64
	done          *atomic.Int64
}

// run returns when no worker is left that could use an id.
func (r *race) run(ctx context.Context, driver cm.Driver) (leaked int, err error) {
	config := endpoint.Config{Workers: crashLanes, MaxHandshakes: crashLanes}
	if r.peer, err = endpoint.Open(driver, config); err != nil {
		return 0, err
	}
	var answering sync.WaitGroup
	defer answering.Wait()
	defer func() { err = errors.Join(err, r.peer.Close()) }()
	ln, err := r.peer.Listen("peer:0")
	if err != nil {
		return 0, err
	}
	r.peerAddr = ln.Addr().String()
	answering.Go(func() { acceptAll(ln, &answering) })

	config.Sync, config.Backlog, config.Hooks.NoFlush = r.Sync, 1, r.NoFlush
	if r.subject, err = endpoint.Open(driver, config); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, r.subject.Close()) }()
	lanes, ctx := errgroup.WithContext(ctx)
	for range min(r.trials, crashLanes) {
		lanes.Go(func() error { return r.lane(ctx) })
	}
	err = lanes.Wait()
	return alive(r.subject), err
}

// acceptAll accepts until the listener is closed, and frees each connection that ends.
func acceptAll(ln *endpoint.Listener, freed *sync.WaitGroup) {
	for {
		ep, err := ln.GetRequest(context.Background())
		if err != nil {
			return
		}
		ep.Accept(cm.Params{})
		freed.Add(1)
		ep.NotifyDisconnect().OnComplete(func(error) {
			ep.Free()
			freed.Done()
		})
	}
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
	ctx, giveUp := context.WithTimeout(context.Background(), drainTimeout)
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
	case errors.Is(err, net.ErrClosed), r.NoFlush: // where the trap's error may come first
		r.freeWon.Add(1)
	default:
		return fmt.Errorf("after Free: %w", err)
	}
	return nil
}
