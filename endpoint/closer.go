package endpoint

import "sync"

// closer runs a teardown once, and makes every caller wait for it. Unlike with
// sync.Once, they wait on a channel, so time moves on in a testing/synctest bubble.
type closer struct {
	mu   sync.Mutex
	done chan struct{}
	err  error
}

func (c *closer) do(teardown func() error) error {
	c.mu.Lock()
	first := c.done == nil
	if first {
		c.done = make(chan struct{})
	}
	c.mu.Unlock()
	if first {
		c.err = teardown()
		close(c.done)
	}
	<-c.done
	return c.err
}
