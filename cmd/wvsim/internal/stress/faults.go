package stress

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
)

// fault is injected once the round has issued some more requests.
type fault struct {
	after  int64
	device *sim.Device
	inject func()
}

var errInjected = errors.New("injected fault")

// planFaults returns none for half of the rounds.
func planFaults(rng *rand.Rand, hosts [2]*host) (faults []fault) {
	for range pick(rng, 0, 1+rng.IntN(4)) {
		h := pick(rng, hosts[:]...)
		d := h.device
		failing := pick(rng, sim.NewID, sim.Resolve, sim.Connect, sim.Establish, sim.Accept, sim.Reject, sim.Post, sim.Register, sim.Grant)
		held := pick(rng, failing, failing, sim.Disconnect, sim.Destroy, sim.Deregister, sim.Revoke, sim.Unlisten)
		event := pick(rng, cm.EventRequest, cm.EventResolved, cm.EventReply, cm.EventEstablished, cm.EventEnded)
		delay := time.Duration(rng.IntN(1000)) * time.Microsecond
		faults = append(faults, fault{rng.Int64N(pick[int64](rng, 1, 40)), d, pick(rng,
			func() { d.Hold(held) },
			func() { d.Hold(held).Once() },
			func() { d.Fail(failing, errInjected).Once() },
			func() { d.Delay(event, delay) },
			func() { d.Drop(event).Once() },
			func() { d.Repeat(event) },
			func() { d.Stall() },
			func() { d.Partition(nil) },
			pick(rng, d.Remove, h.kill),
		)})
	}
	return faults
}

// kill has the host's process die, as its peer sees it. Its ends go on running all the same.
func (h *host) kill() {
	h.killed = true
	h.device.Kill()
}

// inject returns when the faults have had their time and are cleared.
func (r *round) inject(faults []fault) {
	for _, f := range faults {
		r.awaitRequests(f.after)
		f.inject()
		r.counts.Faults.Add(1)
	}
	r.awaitRequests(r.rng.Int64N(100))
	for _, f := range faults {
		f.device.Clear()
	}
	r.awaitRequests(r.rng.Int64N(200))
}

// awaitRequests lets n more requests be issued, unless the round has come to a stop.
func (r *round) awaitRequests(n int64) {
	target := r.counts.Requests.Load() + n
	for begin := time.Now(); r.counts.Requests.Load() < target && time.Since(begin) < 2*time.Millisecond; {
		runtime.Gosched()
	}
}
