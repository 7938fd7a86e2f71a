package stress

import (
	"bytes"
	"context"
	crand "crypto/rand"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
)

// round is the life of two providers in this process.
type round struct {
	Stress
	findings
	rng    *rand.Rand // for run's goroutine only
	counts *Counts
	token  [8]byte // starts each request's private data, so that a stranger's is known

	// ctx ends the waits of a round with faults, in which events are lost.
	ctx            context.Context
	faulty         bool
	client, server host
	listener       *endpoint.Listener
	unlistened     atomic.Bool
	actives        []*end

	// running counts the passive ends, the callbacks that are due and the mishaps.
	running sync.WaitGroup
}

type host struct {
	*endpoint.Provider
	closedEarly atomic.Bool // it or its pool
	closing     closing     // set when the round closes it

	pool    *endpoint.RecvPool // nil if no end wants one
	members sync.Map           // of *end, by its endpoint
	serving sync.WaitGroup
}

func newRound(s Stress, rng *rand.Rand, counts *Counts) *round {
	r := &round{Stress: s, rng: rng, counts: counts}
	crand.Read(r.token[:])
	return r
}

func (r *round) run() {
	defer r.audit()
	r.withProviders(func(faults []fault) {
		var err error
		if r.listener, err = r.server.Listen(r.Listen); r.ok(err) {
			r.play(faults)
		}
	})
}

// withProviders opens the client and the server, calls play, and closes them.
func (r *round) withProviders(play func([]fault)) {
	driver := r.Driver()
	links, muxed := driver.(mux.Driver)
	if muxed {
		driver = links.Over
	}
	drivers := [2]cm.Driver{driver, driver}
	var faults []fault
	if fabric, ok := driver.(*sim.Fabric); ok {
		if r.rng.IntN(2) == 0 {
			fabric = sim.NewFabric(sim.Config{Seed: r.rng.Uint64() | 1})
		}
		devices := [2]*sim.Device{fabric.NewDevice(), fabric.NewDevice()}
		drivers, faults = [2]cm.Driver{devices[0], devices[1]}, planFaults(r.rng, devices)
		r.faulty = len(faults) > 0
		defer func() { r.ok(errors.Join(fabric.Violations()...)) }()
	}
	if muxed {
		for i := range drivers {
			links.Over = drivers[i]
			// Links also close under the connections' feet, and some have no memory to spare.
			links.IdleTimeout, links.MaxEarlyBytes = pick(r.rng, 0, 50*time.Microsecond), pick[int64](r.rng, 0, 0, 1)
			drivers[i] = links
		}
	}
	if r.rng.IntN(4) == 0 {
		drivers[0] = narrowDriver{drivers[0], pick(r.rng, 1, 2, 8, 32)}
	}
	for i, h := range [...]*host{&r.client, &r.server} {
		if !r.open(h, drivers[i]) {
			return
		}
		defer func() {
			r.ok(leaked(h.Provider, "all was freed")) // first, since Close would hide it
			var err error
			h.closing, err = newClosing(h.Provider, h.Close())
			r.ok(err)
		}()
	}
	play(faults)
}

func (r *round) open(h *host, driver cm.Driver) bool {
	var err error
	h.Provider, err = endpoint.Open(driver, endpoint.Config{
		Sync:           r.rng.IntN(2) == 0,
		Workers:        pick(r.rng, 1, 2, 8),
		MaxHandshakes:  pick(r.rng, 0, 1, 3),
		ConnectTimeout: r.Patience / 2,
	})
	return r.ok(err)
}

func (r *round) play(faults []fault) {
	var passives []*end
	for i := range 1 + r.rng.IntN(10) {
		activePlan, passivePlan := newPlans(r.rng, r.client.Limits(), append(r.token[:], byte(i)))
		active, passive := r.newEnd(&r.client, activePlan, "client", i), r.newEnd(&r.server, passivePlan, "server", i)
		active.peer, passive.peer = passive, active
		r.actives, passives = append(r.actives, active), append(passives, passive)
	}
	r.openPool(&r.client, slices.Clone(r.actives))
	r.openPool(&r.server, passives)
	var stop context.CancelFunc
	r.ctx, stop = context.WithCancel(context.Background())
	defer stop()

	var actives sync.WaitGroup
	r.running.Go(r.accept)
	for _, e := range r.actives {
		actives.Go(e.connect)
	}
	if r.faulty {
		r.inject(faults)
		stop()
	}
	actives.Wait()
	r.closeListener()
	r.running.Wait()
	for _, h := range [...]*host{&r.client, &r.server} {
		r.closePool(h)
		h.serving.Wait()
	}
	for _, e := range r.actives {
		e.closeRegion()
		e.peer.closeRegion()
	}
}

func (r *round) closeListener() {
	r.unlistened.Store(true)
	r.ok(r.listener.Close())
}

func (r *round) accept() {
	for {
		ep, err := r.listener.GetRequest(context.Background())
		if err != nil {
			if !r.faulty && (!r.unlistened.Load() || !errors.Is(err, net.ErrClosed)) {
				r.fail("the listener failed by itself: %w", err)
			}
			return
		}
		name, ours := bytes.CutPrefix(ep.PrivateData(), r.token[:])
		if !ours || len(name) == 0 || int(name[0]) >= len(r.actives) || r.actives[name[0]].peer.ep != nil {
			ep.Free() // a stranger's request, or a repeated one
			continue
		}
		e := r.actives[name[0]].peer
		e.ep = ep
		r.running.Go(e.answer)
	}
}
