package rdmanet

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// halfOpenGrace is how long a client that does not finish its handshake may keep a
// place for which another is waiting.
const halfOpenGrace = 2 * time.Second

// request is one client on its way to Accept.
type request struct {
	*listener
	ep       *endpoint.Endpoint
	checking sync.WaitGroup
	evicted  bool // its place has gone to another
}

// serve returns when Accept has taken the connection, or it has been released.
func (r *request) serve() {
	data, reply, ok := r.admit()
	if !ok {
		r.ep.Free()
		return
	}
	defer r.leavePlace()
	c, err := newConn(r.provider, r.ep)
	if err != nil {
		r.fail("the listener cannot register more memory")
		return
	}
	c.peerData = data
	if r.established(r.ep.Accept(params(reply))) {
		select {
		case r.ready <- c:
			return
		case <-r.ctx.Done():
		}
	}
	_ = c.release() // nobody is left to tell
}

// admit checks the client and takes a place for it. It returns the client's data
// and the private data with which to accept.
func (r *request) admit() (data, reply []byte, ok bool) {
	data, err := expectHello(r.ep.PrivateData(), helloRequest)
	if err != nil {
		r.decline(r.ep, helloRefuse, fmt.Sprintf("this listener speaks only rdmanet version %d", version))
		return nil, nil, false
	}
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	gone := r.ep.NotifyDisconnect()
	defer gone.Cancel()
	gone.OnComplete(func(error) { cancel() })

	answer, ok := r.check(ctx, data)
	if !ok {
		return nil, nil, false
	}
	limit := r.provider.Limits().AcceptData
	if answer.kind == helloReject {
		limit = r.provider.Limits().RejectData
	}
	switch reply, err = answer.marshal(limit); {
	case err != nil:
		r.fail("the listener's reply cannot be sent: " + err.Error())
	case answer.kind == helloReject:
		_ = r.ep.Reject(reply) // the client may have gone
	default:
		return data, reply, r.takePlace(ctx)
	}
	return nil, nil, false
}

// check returns the application's answer, unless ctx ends first.
func (r *request) check(ctx context.Context, data []byte) (answer hello, ok bool) {
	if r.config.Check == nil {
		return hello{kind: helloAccept}, true
	}
	answered := make(chan hello, 1)
	r.checking.Go(func() {
		if reply, accept := r.config.Check(ctx, r.ep.RemoteAddr(), data); accept {
			answered <- hello{helloAccept, reply}
		} else {
			answered <- hello{helloReject, reply}
		}
	})
	select {
	case answer = <-answered:
		return answer, ctx.Err() == nil
	case <-ctx.Done():
		return hello{}, false
	}
}

// takePlace waits for a free place, or else that of a half-open client.
func (r *request) takePlace(ctx context.Context) bool {
	select {
	case r.places <- struct{}{}:
		return true
	default:
	}
	select {
	case r.places <- struct{}{}:
	case r.evict <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	return true
}

func (r *request) leavePlace() {
	if !r.evicted {
		<-r.places
	}
}

// established waits for the handshake, and gives up if the client is evicted.
func (r *request) established(accept *irp.Request) bool {
	var evict <-chan struct{}
	for overdue := time.After(halfOpenGrace); ; {
		select {
		case <-accept.Done():
			return accept.Err() == nil
		case <-overdue:
			evict = r.evict
		case <-evict:
			r.evicted = true
			return false
		case <-r.ctx.Done():
			return false
		}
	}
}

// fail declines a client that has passed the check. It is refused only if there is none,
// since a refusal says that no application has seen the request.
func (r *request) fail(reason string) {
	kind := helloFail
	if r.config.Check == nil {
		kind = helloRefuse
	}
	r.decline(r.ep, kind, reason)
}

// decline tells the client why it gets no connection, and frees ep.
func (l *listener) decline(ep *endpoint.Endpoint, kind helloKind, reason string) {
	if data, err := (hello{kind, []byte(reason)}).marshal(l.provider.Limits().RejectData); err == nil {
		_ = ep.Reject(data) // the client may have gone
	}
	ep.Free()
}
