package endpoint

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// deliveries sums up a provider's endpoints, also those that are freed.
type deliveries struct {
	orphans atomic.Int64 // the unsettled ones that are freed

	mu        sync.Mutex
	unsettled int
	settled   chan struct{} // made on demand; closed when unsettled falls to 0
	losses    int
	firstLoss error
}

func (d *deliveries) begin() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsettled++
}

func (d *deliveries) end() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.unsettled--
	if d.unsettled == 0 && d.settled != nil {
		close(d.settled)
		d.settled = nil
	}
}

// pending returns a channel that is closed when all are settled, or nil if they are.
func (d *deliveries) pending() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.unsettled > 0 && d.settled == nil {
		d.settled = make(chan struct{})
	}
	return d.settled
}

func (d *deliveries) lose(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.losses++
	if d.losses == 1 {
		d.firstLoss = err
	}
}

func (d *deliveries) err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.losses > 1 {
		return fmt.Errorf("%w (the first of %d connections)", d.firstLoss, d.losses)
	}
	return d.firstLoss
}
