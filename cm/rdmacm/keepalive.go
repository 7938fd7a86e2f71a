//go:build rdma && linux && cgo

package rdmacm

// A device notices a dead peer only while it has something to send. So a connection that has
// been quiet sends an empty Write, which the peer's device takes whatever its program does.

import (
	"fmt"
	"sync"
	"time"

	"github.com/wv/wv/cm"
)

var errVanished = fmt.Errorf("%w: the peer's host has stopped answering TCP", cm.ErrUnreachable)

// liveness is guarded by id.mu.
type liveness struct {
	active bool  // something has completed since the last check
	stall  stall // on siw
}

// keepAlive checks a transport's connections, and sleeps while there are none.
type keepAlive struct {
	wake, stop chan struct{}
	done       sync.WaitGroup
}

func (k *keepAlive) start(t *transport) {
	k.wake, k.stop = make(chan struct{}, 1), make(chan struct{})
	k.done.Go(func() {
		var due <-chan time.Time
		for {
			wake := k.wake
			if due != nil {
				wake = nil
			}
			select {
			case <-k.stop:
				return
			case <-wake:
				due = time.After(t.peerTimeout / checksPerTimeout)
			case <-due:
				due = nil
				t.checkPeers()
			}
		}
	})
}

// schedule makes sure that a check will follow.
func (k *keepAlive) schedule() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

func (k *keepAlive) close() {
	if k.stop != nil {
		close(k.stop)
		k.done.Wait()
	}
}

func (t *transport) checkPeers() {
	ids := t.allIDs()
	var unanswered map[socketPair]int
	if t.hostTCP && len(ids) > 0 {
		unanswered = unansweredSockets()
	}
	for _, id := range ids {
		id.checkPeer(unanswered)
	}
}

func (id *id) checkPeer(unanswered map[socketPair]int) {
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.phase != connected {
		return
	}
	id.transport.keepAlive.schedule()
	l := &id.liveness
	l.stall.note(unanswered[pairOf(id.local, id.remote)])
	quiet := !l.active && id.sends.busy == 0 && id.own.Len() == 0
	l.active = false
	switch {
	case l.stall.hopeless():
		id.end(errVanished)
	case quiet:
		id.own.Push(transfer{work: work{kind: cm.OpWrite}})
		id.advance()
	}
}
