package poll

import (
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// maxRecent is how many connections one waiter polls in turn. To ask more would take
	// longer than to sleep, so then their background goroutines serve them all.
	maxRecent = 64
	// A connection is recent until that many values have come from others.
	recentValues = 1024
)

// recent is the connections that a queue's latest values have come from, as one Poller.
type recent struct {
	keeper  *Source     // the queue's own
	awaited atomic.Bool // others wait for one that has been polled

	noting       *sync.Mutex // guards the next three
	noted        []note
	values       uint64 // counts the notes
	crowdedUntil uint64 // the count from which to look again whether they are few

	state atomic.Uint64 // the lowest bit is set while there are few; the others count the changes of members

	mu      sync.Mutex // is held while polling, and so comes before the connections' locks
	seen    uint64     // the state that polling has the members of
	polling []*Source
}

type note struct {
	source *Source
	values uint64 // at its latest
}

// note needs r.noting.
func (r *recent) note(s *Source) {
	if s == nil {
		return
	}
	r.values++
	if r.values < r.crowdedUntil {
		return
	}
	i := slices.IndexFunc(r.noted, func(n note) bool { return n.source == s })
	if i >= 0 {
		r.noted[i].values = r.values
		if r.values%recentValues != 0 {
			return
		}
	} else {
		r.noted = append(r.noted, note{s, r.values})
	}
	r.noted = slices.DeleteFunc(r.noted, func(n note) bool { return r.values-n.values > recentValues })
	few := uint64(1)
	if len(r.noted) > maxRecent {
		clear(r.noted)
		r.noted, r.crowdedUntil, few = r.noted[:0], r.values+16*recentValues, 0
	}
	r.state.Store(r.state.Load()&^1 + 2 + few)
}

// few reports whether there are any, and not too many.
func (r *recent) few() bool { return r.state.Load()&1 != 0 }

// Poll leaves alone a connection for which another waiter sleeps.
func (r *recent) Poll() (progress bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.update()
	for _, s := range r.polling {
		if s.sleepers.Load() > 0 {
			s.Rest() // if it has come since the last poll
			continue
		}
		progress = s.Poller.Poll() || progress
		s.keep(r.keeper)
		if s.awaitedBeside(r.keeper) && !r.awaited.Load() {
			r.awaited.Store(true)
		}
	}
	return progress
}

// restAwaited follows polling, and rests the connections that others wait for.
func (r *recent) restAwaited() {
	if !r.awaited.Load() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.awaited.Store(false)
	for _, s := range r.polling {
		if s.awaitedBeside(r.keeper) {
			s.Rest()
		}
	}
}

func (r *recent) update() {
	if r.state.Load() == r.seen {
		return
	}
	var room [maxRecent]*Source
	members := room[:0]
	r.noting.Lock()
	r.seen = r.state.Load()
	for _, n := range r.noted {
		members = append(members, n.source)
	}
	r.noting.Unlock()
	for _, s := range r.polling {
		if !slices.Contains(members, s) {
			s.Rest()
		}
	}
	clear(r.polling)
	r.polling = append(r.polling[:0], members...)
}

func (r *recent) Rest() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.update()
	for _, s := range r.polling {
		s.Rest()
	}
}
