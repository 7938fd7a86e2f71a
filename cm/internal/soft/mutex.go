package soft

import (
	"sync"
	"sync/atomic"
)

// Mutex is a connection's lock. It is the connection's own, until that is exchanged for one which it
// shares with others. Its zero value is unlocked.
type Mutex struct {
	own    sync.Mutex
	shared atomic.Pointer[sync.Mutex]
}

func (m *Mutex) current() *sync.Mutex {
	if shared := m.shared.Load(); shared != nil {
		return shared
	}
	return &m.own
}

// Lock takes whichever lock is the connection's by the time that it has it.
func (m *Mutex) Lock() {
	for {
		mu := m.current()
		mu.Lock()
		if m.current() == mu {
			return
		}
		mu.Unlock()
	}
}

// Unlock follows Lock.
func (m *Mutex) Unlock() { m.current().Unlock() }

// Share makes mu the lock of a connection that nobody else knows yet.
func (m *Mutex) Share(mu *sync.Mutex) { m.shared.Store(mu) }

// Exchange is called with the lock held, and releases that in favour of mu, which the caller holds too.
// With nil it takes the connection's own instead.
func (m *Mutex) Exchange(mu *sync.Mutex) {
	old := m.current()
	if mu == nil && old == &m.own {
		return
	}
	if mu == nil {
		m.own.Lock()
	}
	m.shared.Store(mu)
	old.Unlock()
}

// Retake follows the release and taking of a shared lock, which the connection may have exchanged meanwhile.
func (m *Mutex) Retake(mu *sync.Mutex) {
	if m.current() != mu {
		mu.Unlock()
		m.Lock()
	}
}
