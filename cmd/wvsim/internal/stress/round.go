package stress

import (
	"bytes"
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
)

// round is the life of two providers in this process. A remote round uses its checks, and has
// providers of its own.
type round struct {
	Stress
	harness.Failures
	name   string
	rng    *rand.Rand // for run's goroutine only
	counts *Counts
	token  [8]byte // starts each request's private data, so that a stranger's is known

	// ctx ends the waits of a round with faults, in which events are lost.
	ctx            context.Context
	stop           context.CancelFunc
	faulty         bool
	client, server host
	listening      *harness.Server
	unlistened     atomic.Bool
	actives        []*end
	cuts           *cuts

	// running counts the passive ends, the callbacks that are due and the mishaps.
	running sync.WaitGroup
}

type host struct {
	*endpoint.Provider
	closedEarly atomic.Bool // it or its pool
	closing     closing     // set when the round closes it

	device *sim.Device // nil on other transports
	killed bool        // for run's goroutine only

	pool    *endpoint.RecvPool // nil if no end wants one
	members sync.Map           // of *end, by its endpoint
	serving sync.WaitGroup
}

func (s Stress) newRound(name string, seed1, seed2 uint64, counts *Counts) *round {
	r := &round{Stress: s, name: name, rng: rand.New(rand.NewPCG(seed1, seed2)), counts: counts}
	crand.Read(r.token[:])
	return r
}

// watch fails the round if run does not return in time.
func (r *round) watch(run func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		run()
	}()
	if over := await(context.Background(), done, r.Patience); !over {
		r.Failf("a hang: the round is not over after %v\n\n%s", r.Patience, stacks())
	}
}

// verdict returns the promises that the round has seen broken, or else counts it.
func (r *round) verdict() error {
	if err := r.Err(); err != nil {
		return fmt.Errorf("seed %d, %s: %w", r.Seed, r.name, err)
	}
	r.counts.Rounds.Add(1)
	return nil
}

// greeting returns the start of the private data of the i'th connection's request.
func (r *round) greeting(i int) []byte { return append(r.token[:], byte(i)) }

// numberOf returns the i below count whose greeting starts data. A stranger's request has none.
func (r *round) numberOf(data []byte, count int) (i int, ok bool) {
	name, ours := bytes.CutPrefix(data, r.token[:])
	if !ours || len(name) == 0 || int(name[0]) >= count {
		return 0, false
	}
	return int(name[0]), true
}

func (r *round) run() {
	r.withProviders(r.play)
	r.audit()
}

// withProviders opens the client and the server, calls play, and closes them.
func (r *round) withProviders(play func([]fault)) {
	driver := byType(r.Driver())
	cutSeed := planCuts(r.rng, driver)
	driver, r.cuts = withCuts(driver, cutSeed)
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
		r.client.device, r.server.device = fabric.NewDevice(), fabric.NewDevice()
		drivers = [2]cm.Driver{r.client.device, r.server.device}
		faults = planFaults(r.rng, [2]*host{&r.client, &r.server})
		r.faulty = len(faults) > 0
		defer func() { r.Check(errors.Join(fabric.Violations()...)) }()
	}
	for i := range drivers {
		if muxed {
			links.Over = drivers[i]
			drivers[i] = links
		}
		drivers[i] = strainLinks(r.rng, drivers[i])
	}
	if r.rng.IntN(4) == 0 {
		drivers[0] = narrowDriver{drivers[0], pick(r.rng, 1, 2, 8, 32)}
	}
	for i, h := range [...]*host{&r.client, &r.server} {
		if !r.open(h, drivers[i]) {
			return
		}
		defer func() {
			_, err := harness.Leaks(h.Provider) // first, since Close would hide them
			r.Check(err)
			h.closing, err = newClosing(h.Provider, h.Close())
			r.Check(err)
			r.counts.Losses.Add(int64(h.closing.Undelivered))
			r.counts.directBytes.Add(h.Stats().Links.DirectBytes)
		}()
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	defer r.stop()
	r.cuts.start(cutSeed, func() { r.counts.Cuts.Add(1) })
	defer r.cuts.stop()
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
	return r.Check(err)
}

func (r *round) play(faults []fault) {
	var passives []*end
	for i := range 1 + r.rng.IntN(10) {
		activePlan, passivePlan := newPlans(r.rng, r.client.Limits(), r.greeting(i))
		active, passive := r.newEnd(&r.client, activePlan, fmt.Sprint("client ", i)), r.newEnd(&r.server, passivePlan, fmt.Sprint("server ", i))
		active.peer, passive.peer = passive, active
		r.actives, passives = append(r.actives, active), append(passives, passive)
	}
	r.openPool(&r.client, slices.Clone(r.actives), pick(r.rng, 1, 2, 8))
	r.openPool(&r.server, passives, pick(r.rng, 1, 2, 8))
	var err error
	if r.listening, err = harness.Serve(r.server.Provider, r.Listen, r.accept); r.Check(err) {
		r.connectAll(faults)
	}
	for _, h := range [...]*host{&r.client, &r.server} {
		r.closePool(h)
		h.serving.Wait()
	}
	for _, e := range r.actives {
		e.closeRegion()
		e.peer.closeRegion()
	}
}

// connectAll returns when every end has lived its life.
func (r *round) connectAll(faults []fault) {
	var actives sync.WaitGroup
	for _, e := range r.actives {
		actives.Go(e.connect)
	}
	if r.faulty {
		r.inject(faults)
		r.stop()
	}
	actives.Wait()
	if err := r.listening.Stop(); err != nil && !r.faulty && (!r.unlistened.Load() || !errors.Is(err, net.ErrClosed)) {
		r.Failf("the listener failed by itself: %w", err)
	}
	r.closeListener()
	r.running.Wait()
}

func (r *round) closeListener() {
	r.cuts.stop()
	r.unlistened.Store(true)
	r.Check(r.listening.Listener.Close())
}

func (r *round) accept(ep *endpoint.Endpoint) func(context.Context) {
	if i, ok := r.numberOf(ep.PrivateData(), len(r.actives)); ok && r.actives[i].peer.ep == nil {
		r.actives[i].peer.ep = ep
		r.running.Go(r.actives[i].peer.answer)
	} else {
		ep.Free() // a stranger's request, or a repeated one
	}
	return nil
}
