package link

import (
	"cmp"
	"time"
)

const (
	minInFlight, firstInFlight, maxInFlight = 32 << 10, 256 << 10, 64 << 20
	// queueTime is how long large transfers may queue on the path, besides one round trip.
	queueTime = 30 * time.Millisecond
	// ample is enough for a short path however fast it is, where queueTime would be many megabytes. With it
	// the log fits in 1 MiB, and stays in the processor's cache.
	ample = 880 << 10
	// maxUnasked bounds the bytes between two frames that ask for an acknowledgement.
	maxUnasked = 2 << 20
)

// pacer bounds the bytes that are unacknowledged, to what the path carries in two round trips and
// queueTime. More would only wait in the kernel, a proxy or a router, where nothing can pass it. It does no I/O.
type pacer struct {
	limit int
	fixed bool
	asked uint64 // the position after the last frame that asked

	// The round trip that is being timed, if probe is not 0.
	probe, ackedBefore uint64
	probedAt           time.Duration
	loaded             bool // half of the limit was in flight meanwhile

	rtt, leastRTT time.Duration
}

// init takes a fixed limit, or 0.
func (p *pacer) init(limit int) { p.limit, p.fixed = cmp.Or(limit, firstInFlight), limit != 0 }

// roundTrip returns how long an answer should take. Until that is timed, it is the guess that rtt was given.
func (p *pacer) roundTrip() time.Duration {
	if p.leastRTT == 0 {
		return p.rtt
	}
	return min(p.rtt, 2*p.leastRTT+queueTime)
}

// stride is the most bytes in one connection's turn, and between two frames that ask.
func (p *pacer) stride() int { return min(p.limit/4, maxUnasked) }

// asks reports whether the frame that ends at that position should ask for an acknowledgement. The very first
// does, since nothing is queued before it.
func (p *pacer) asks(end uint64) bool { return p.asked == 0 || end-p.asked >= uint64(p.stride()) }

// ask notes such a frame.
func (p *pacer) ask(end, acked uint64, now func() time.Duration) {
	p.asked = end
	p.loaded = p.loaded || end-acked >= uint64(p.limit/2)
	if p.probe == 0 && !p.fixed {
		p.probe, p.ackedBefore, p.probedAt = end, acked, now()
	}
}

// answered reports whether an acknowledgement ends the round trip that is being timed.
func (p *pacer) answered(acked uint64) bool { return p.probe != 0 && acked >= p.probe }

// adapt follows that acknowledgement. The limit changes by at most a factor of two, since one round trip may
// be quick for a burst that the path allows, or slow for a pause.
func (p *pacer) adapt(acked uint64, now time.Duration) {
	p.rtt = max(now-p.probedAt, 1)
	if p.leastRTT == 0 || p.rtt < p.leastRTT {
		p.leastRTT = p.rtt
	}
	allowed := 2*p.leastRTT + queueTime
	rate := float64(acked-p.ackedBefore) / float64(p.rtt)
	target := int(min(rate*float64(allowed), max(rate*float64(3*p.leastRTT), ample), maxInFlight))
	switch {
	case p.rtt <= allowed && p.loaded:
		p.limit = min(max(target, p.limit), 2*p.limit)
	case p.rtt <= allowed:
	case p.limit == minInFlight:
		p.leastRTT = p.rtt / 2 // The delay is not of this link's making.
	default:
		p.limit = max(min(target, p.limit), p.limit/2, minInFlight)
	}
	p.probe, p.loaded = 0, false
}
