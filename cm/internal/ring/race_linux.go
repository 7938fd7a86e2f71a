//go:build race

package ring

import "sync/atomic"

// The race detector ignores memory that is not Go's, and so the order that the rings
// give. This variable shows it that order, as package syscall does for reads and
// writes. Without it, a test with both ends in one process would see false races.
var raceOrder atomic.Uint32

// raceRelease comes before a store that the peer acts on.
func raceRelease() { raceOrder.Add(1) }

// raceAcquire follows the load that sees such a store.
func raceAcquire() { raceOrder.Load() }
