package irp

// Canceler is told when a caller gives up on a request.
type Canceler interface {
	// Cancel must see to it that the request completes soon, normally with cause.
	// It may be called many times, concurrently, and just after completion.
	Cancel(cause error)
}

// Poller is an optional method of a Canceler.
type Poller interface {
	// Poll is called by Wait before it sleeps. It may work towards the request's
	// completion for some microseconds.
	Poll(*Request)
}

// Packet is the performer's side of a request, meant to be embedded in the
// operation's own state. It is used once and must not be copied.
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

// Complete gives the started request its result, unless it has one, and reports
// whether it did. It neither blocks nor runs a callback, so it may be called with
// locks held.
func (p *Packet) Complete(n int, err error) bool {
	r := &p.req
	r.seq.mu.Lock()
	defer r.seq.mu.Unlock()
	if r.complete.Load() {
		return false
	}
	r.n, r.err = n, err
	r.complete.Store(true)
	if r.done != nil {
		close(r.done)
	}
	if r.waiter != nil {
		r.waiter <- struct{}{}
	}
	if r.callback != nil {
		r.seq.schedule(r.callback, r)
	}
	for _, f := range r.more {
		r.seq.schedule(f, r)
	}
	r.waiter, r.callback, r.more = nil, nil, nil
	return true
}

// Unseen returns the error with which the request has failed, unless Err, Wait or a
// callback has given that to a caller.
func (p *Packet) Unseen() error {
	if !p.req.complete.Load() || p.req.seen.Load() {
		return nil
	}
	return p.req.err
}
