// Package gate guards an object against its own teardown, with one atomic word.
//
// Each use goes like this, from any number of goroutines:
//
//	if !g.Enter() {
//		return net.ErrClosed
//	}
//	defer g.Leave()
//
// One goroutine tears the object down:
//
//	g.Close() // from now on Enter fails
//	g.Wait()  // and those who had entered have left
package gate

import "sync/atomic"

const closed = 1 << 31

// Gate is open at its zero value, and must not be copied.
type Gate struct {
	state atomic.Uint32 // the count of those inside, and the closed bit
	empty chan struct{} // set before the closed bit, if anyone was inside
}

// Enter reports whether the gate is open. If so, the caller must Leave.
func (g *Gate) Enter() bool {
	if g.state.Add(1)&closed != 0 {
		g.Leave()
		return false
	}
	return true
}

// Leave ends a use. It need not be called on the goroutine that entered.
func (g *Gate) Leave() {
	if g.state.Add(^uint32(0)) == closed {
		select {
		case g.empty <- struct{}{}:
		default:
		}
	}
}

// Busy reports whether anyone is inside.
func (g *Gate) Busy() bool { return g.state.Load()&^closed != 0 }

// Close is called once.
func (g *Gate) Close() {
	if idle := g.state.CompareAndSwap(0, closed); !idle {
		g.empty = make(chan struct{}, 1)
		g.state.Or(closed)
	}
}

// Wait follows Close, on the same goroutine.
func (g *Gate) Wait() {
	for g.empty != nil && g.Busy() {
		<-g.empty
	}
}
