package irp

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/wv/wv/internal/poll"
)

// Port is a completion queue: with it, one goroutine waits for the requests of many
// endpoints. Its methods are safe for concurrent use, and it has no goroutine of its own.
type Port struct {
	queue *poll.Queue[Completion]
}

// Completion is a request's result, with the tag that it was given.
type Completion struct {
	Tag uint64
	N   int
	Err error

	req *Request // if it has failed
}

// NewPort returns an empty port.
func NewPort() *Port { return &Port{poll.NewQueue[Completion]()} }

var errPortClosed = fmt.Errorf("the port is closed: %w", net.ErrClosed)

// Notify has the request's completion queued at p, at once if it is complete already. An
// endpoint's requests are queued in the order of completion, unless they were notified late.
//
// It fails, and changes nothing, if p is closed or the request has been given a port before.
func (r *Request) Notify(p *Port, tag uint64) error {
	if p == nil || p.queue == nil {
		return errors.New("the port is not one from NewPort")
	}
	source := r.source()
	if open := p.queue.Expect(source); !open {
		return errPortClosed
	}
	defer p.queue.TakeBack(source)
	r.lock()
	defer r.seq.mu.Unlock()
	o := r.observers()
	if o.port != nil {
		return errors.New("the request has been given a port already")
	}
	o.port, o.tag = p, tag
	if r.isComplete() {
		p.push(r, tag)
	} else {
		p.queue.Feed(source, 1)
		o.fed = source
	}
	return nil
}

func (p *Port) push(r *Request, tag uint64) {
	c := Completion{Tag: tag, N: r.N(), Err: r.failure()}
	if c.Err != nil {
		c.req = r
	}
	p.queue.Push(c, nil)
}

// Wait fills the start of completions with at least one, and returns how many. If there is
// none, it waits until ctx ends or the port is closed, which cancels no request.
func (p *Port) Wait(ctx context.Context, completions []Completion) (int, error) {
	if len(completions) == 0 {
		return 0, errors.New("there is no room for a completion")
	}
	n, err := p.queue.Wait(ctx, completions)
	for i := range n {
		if c := &completions[i]; c.req != nil {
			c.req.state.Or(seen)
			c.req = nil
		}
	}
	if errors.Is(err, net.ErrClosed) {
		err = errPortClosed
	}
	return n, err
}

// Close makes Notify fail with [net.ErrClosed], and Wait too whenever no completion is queued.
// Requests that have the port are still queued when they complete. Close may be called again.
func (p *Port) Close() { p.queue.Close() }
