package irp

// Canceler is told when a caller gives up on a request.
type Canceler interface {
	// Cancel must see to it that the request completes soon, normally with cause.
	// It may be called many times, concurrently, and just after completion.
	Cancel(cause error)
}

// Packet is the performer's side of a request, meant to be embedded in the
// operation's own state. It must not be copied.
type Packet struct {
	req Request
}

// Start returns the pending request. Its callbacks run in seq, or in a sequence
// of their own if seq is nil. With a nil c it cannot be cancelled.
func (p *Packet) Start(seq *Sequence, c Canceler) *Request {
	if seq == nil {
		seq = new(Sequence)
	}
	p.req.seq, p.req.canceler = seq, c
	return &p.req
}

// Restart makes a complete request pending again, with the same sequence and Canceler and
// no observers. Nobody may still be looking at its old result.
func (p *Packet) Restart() *Request {
	r := &p.req
	r.seq.mu.Lock() // Complete may still be telling its observers
	defer r.seq.mu.Unlock()
	if r.rare != nil && r.rare.waiting {
		r.rare = nil // They stay with a waiter that has yet to wake.
	} else if r.rare != nil {
		*r.rare = observers{waiter: r.rare.waiter}
	}
	r.state.Store(0)
	return r
}

// Complete gives the started request its result, unless it has one, and reports
// whether it did. It neither blocks nor runs a callback, so it may be called with
// locks held.
func (p *Packet) Complete(n int, err error) bool {
	r, result := &p.req, int64(n)<<flagBits|complete
	if err == nil && r.state.Load() == 0 {
		if unobserved := r.state.CompareAndSwap(0, result); unobserved {
			return true
		}
	}
	r.lock()
	defer r.seq.mu.Unlock()
	if r.isComplete() {
		return false
	}
	if err != nil {
		r.observers().err, result = err, result|failed
	}
	r.state.Store(result)
	if r.rare != nil {
		r.rare.tell(r)
	}
	return true
}

// tell needs seq.mu.
func (o *observers) tell(r *Request) {
	if o.asleep != nil {
		o.asleep.Sleep(-1)
		o.asleep = nil
	}
	if o.waiting {
		o.waiter <- struct{}{}
	}
	if o.callback != nil {
		r.seq.schedule(o.callback, r)
		o.callback = nil
	}
	if o.done != nil {
		close(o.done)
	}
	for _, f := range o.callbacks {
		r.seq.schedule(f, r)
	}
	o.callbacks = nil
	if o.port != nil {
		o.port.queue.Feed(o.fed, -1)
		o.port.push(r, o.tag)
	}
}

// Pending reports whether the started request has yet to complete.
func (p *Packet) Pending() bool { return !p.req.isComplete() }

// Unseen returns the error with which the request has failed, unless Err, Wait, a port or a
// callback has given that to a caller.
func (p *Packet) Unseen() error {
	r := &p.req
	r.seq.mu.Lock()
	defer r.seq.mu.Unlock()
	if r.has(seen) {
		return nil
	}
	return r.failure()
}
