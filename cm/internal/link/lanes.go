package link

import (
	"math"
	"time"
)

// avoidTime is how long a lane gets no connections after it has been slow to set up.
const avoidTime = 5 * time.Second

// lanes is a target that has several links, each with a route of its own. It is guarded by transport.mu,
// which all here needs.
type lanes struct {
	avoidedUntil []time.Duration // by lane
}

func firstLane(key Target) Target {
	key.Lane = 0
	return key
}

// pick returns the route of the lane that has the fewest connections. One that does not answer comes last.
func (t *transport) pick(key Target) *route {
	key = firstLane(key)
	if t.lanes[key] == nil {
		return t.route(key)
	}
	best, least, now := key, math.MaxInt, t.now()
	for lane, until := range t.lanes[key].avoidedUntil {
		key.Lane = lane
		load, r := 0, t.routes[key]
		if r != nil {
			load = r.waiting.Len()
		}
		if r != nil && r.link != nil {
			load += int(r.link.load.Load())
		}
		if r != nil && r.mute || now < until && (r == nil || r.link == nil) {
			load += math.MaxInt32 / 2
		}
		if load < least {
			best, least = key, load
		}
	}
	return t.route(best)
}

func (t *transport) setLanes(key Target, n int) {
	key = firstLane(key)
	if known := t.lanes[key]; n <= 1 {
		delete(t.lanes, key)
	} else if known == nil || len(known.avoidedUntil) != n {
		t.lanes[key] = &lanes{make([]time.Duration, n)}
	}
}

func (t *transport) avoid(key Target) {
	if known := t.lanes[firstLane(key)]; known != nil && key.Lane < len(known.avoidedUntil) {
		known.avoidedUntil[key.Lane] = t.now() + avoidTime
	}
}

// forgetLanes follows the end of a route, which may be its target's last.
func (t *transport) forgetLanes(key Target) {
	known := t.lanes[firstLane(key)]
	if known == nil {
		return
	}
	for key.Lane = range known.avoidedUntil {
		if t.routes[key] != nil {
			return
		}
	}
	delete(t.lanes, firstLane(key))
}

// hasOtherLane reports whether the route's target has a link on another lane that takes connections.
func (r *route) hasOtherLane() bool {
	key := firstLane(r.key)
	if known := r.t.lanes[key]; known != nil {
		for key.Lane = range known.avoidedUntil {
			if other := r.t.routes[key]; other != nil && other != r && other.link != nil && !other.mute {
				return true
			}
		}
	}
	return false
}
