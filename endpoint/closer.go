package endpoint

import "sync"

// closer runs a teardown once, and makes every caller wait for it. Unlike with
// sync.Once, they wait on a channel, so time moves on in a testing/synctest bubble.
type closer struct {
	mu            sync.Mutex
	begun, isDone bool
	done          chan struct{} // nil until someone waits
	err           error
}

func (c *closer) do(teardown func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.begun:
		c.begun = true
		c.mu.Unlock()
		err := teardown()
		c.mu.Lock()
		c.err, c.isDone = err, true
		if c.done != nil {
			close(c.done)
		}
	case !c.isDone:
		if c.done == nil {
			c.done = make(chan struct{})
		}
		c.mu.Unlock()
		<-c.done
		c.mu.Lock()
	}
	return c.err
}
