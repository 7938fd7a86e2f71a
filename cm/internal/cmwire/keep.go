package cmwire

import (
	"context"
	"sync"
)

// users counts a carrier's wires and listeners.
type users struct {
	mu      sync.Mutex // orders each add with fail
	count   sync.WaitGroup
	working context.Context // ends when the device fails
	fail    context.CancelCauseFunc
}

// add fails once the device has failed.
func (u *users) add() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	err := context.Cause(u.working)
	if err == nil {
		u.count.Add(1)
	}
	return err
}

func (u *users) done() { u.count.Done() }

// end returns when there are no more.
func (u *users) end(cause error) {
	u.mu.Lock()
	u.fail(cause)
	u.mu.Unlock()
	u.count.Wait()
}

// Keep is for a carrier whose links outlive its device, and takes the place of Close. It closes the carrier when ctx
// ends, or as soon as it can after the device has failed, since the kernel finishes a removal only then. In that case
// it first calls failed, destroys the listeners, and waits until the links have closed the wires, which have all failed.
func (c *Carrier) Keep(ctx context.Context, failed func()) error {
	sentinel := c.newWire() // Only the device's failure ends an id that never connects.
	id, err := c.over.NewID(sentinel)
	if err == nil {
		_, err = sentinel.await(ctx)
		id.Destroy()
	}
	if ctx.Err() == nil {
		failed()
		c.users.end(err)
	}
	return c.Close()
}
