package irp

import (
	"sync"

	"github.com/wv/wv/internal/fifo"
)

// Sequence orders the callbacks of related requests: they run one at a time, in
// the order of completion, and one registered after its request completed goes
// last. A goroutine exists only while callbacks are due, and nothing waits for
// it, so a callback may tear down whatever it belongs to.
//
// The zero value is ready for use. A Sequence must not be copied.
type Sequence struct {
	mu      sync.Mutex // also guards its requests; never held during a callback
	due     fifo.Queue[call]
	running bool
	// spare keeps Wait from allocating, for one sender and one receiver. A global
	// pool would carry channels from one testing/synctest bubble to another.
	spare [2]*observers
}

type call struct {
	f   func(error)
	err error
	req *Request
}

func (s *Sequence) schedule(f func(error), req *Request) {
	s.due.Push(call{f, req.failure(), req})
	if !s.running {
		s.running = true
		go s.run()
	}
}

func (s *Sequence) run() {
	finished := false
	defer func() {
		if !finished { // a callback called runtime.Goexit, as t.FailNow does
			go s.run()
		}
	}()
	for c, ok := s.next(); ok; c, ok = s.next() {
		if c.err != nil {
			c.req.state.Or(seen)
		}
		c.f(c.err)
	}
	finished = true
}

func (s *Sequence) next() (c call, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = s.due.Len() > 0
	if s.running {
		c = s.due.Pop()
	}
	return c, s.running
}

// lend returns r's observers, whose waiter now gets a token when r completes. r is pending, and nobody else
// has that. It needs s.mu.
func (s *Sequence) lend(r *Request) *observers {
	if r.rare == nil {
		r.rare, s.spare[0], s.spare[1] = s.spare[0], s.spare[1], nil
		if r.rare == nil {
			r.rare = new(observers)
		}
		r.rare.lent = true
	}
	o := r.rare
	if o.waiter == nil {
		o.waiter = make(chan struct{}, 1)
	}
	o.waiting = true
	return o
}

// takeBack follows the wait, whether or not its token has come. It keeps observers that r needs no more.
func (s *Sequence) takeBack(r *Request, o *observers) {
	s.mu.Lock()
	o.waiting = false
	if len(o.waiter) > 0 {
		<-o.waiter
	}
	if o.lent && o.asleep == nil && r.rare == o {
		r.rare, s.spare[0], s.spare[1] = nil, o, s.spare[0]
	}
	s.mu.Unlock()
}
