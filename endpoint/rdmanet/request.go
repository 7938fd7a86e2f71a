package rdmanet

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// request is one client on its way to Accept.
type request struct {
	*listener
	ep       *endpoint.Endpoint
	conn     *Conn
	claim    func() bool // gives up its place in the backlog; see [endpoint.Listener.Hold]
	checking sync.WaitGroup
}

// start gives the client a goroutine. If no call can be slow, it answers first, which spares that
// goroutine a deep stack and most often a sleep.
func (r *request) start() {
	r.clients.Add(1)
	if r.quick {
		go r.finish(r.answer())
	} else {
		go func() { r.finish(r.answer()) }()
	}
}

// finish waits for the Accept, which is nil if the client has been declined.
func (r *request) finish(accept *irp.Request) {
	if accept != nil {
		if err := accept.Wait(r.grace); err == nil {
			r.add(r)
			r.clients.Done()
			return
		}
		r.conn.release()
	}
	r.clients.Done()
	r.checking.Wait() // An abandoned check keeps its place.
	r.claim()
}

func (r *request) take() (net.Conn, bool) {
	alive := r.claim()
	if !alive {
		r.conn.release()
	}
	return r.conn, alive
}

func (r *request) hasWritten() bool {
	r.conn.protocol.Await(r.grace)
	return r.conn.inbox.Unread() > 0
}

func (r *request) drop() {
	r.conn.release()
	r.claim()
}

// answer starts the Accept, or else declines the client, releases it and returns nil.
func (r *request) answer() *irp.Request {
	r.conn = newConn(r.provider, r.ep)
	reply, ok := r.admit()
	if !ok {
		r.ep.Free()
		return nil
	}
	if r.conn.protocol == nil {
		r.conn.useCredits(r.provider, r.config.MaxWindow)
	}
	if err := r.conn.inbox.Err(); err != nil {
		r.fail("the listener cannot receive: " + err.Error())
		r.conn.release()
		return nil
	}
	return r.ep.Accept(params(reply))
}

// admit checks the client. It returns the private data with which to accept.
func (r *request) admit() (reply []byte, ok bool) {
	h, err := expectHello(r.ep.PrivateData(), helloRequest, helloBare)
	if err != nil {
		r.decline(helloFail, fmt.Sprintf("this listener speaks only rdmanet version %d", version))
		return nil, false
	}
	if h.kind == helloBare {
		if can := r.conn.useBare(r.config.MaxWindow); !can {
			r.decline(helloCredits, "")
			return nil, false
		}
	}
	r.conn.peerData = h.data
	answer, ok := r.check(h.data)
	if !ok {
		return nil, false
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
		return reply, true
	}
	return nil, false
}

// clientKey is that of the client's endpoint in the context of a check.
type clientKey struct{}

// ClientTLS is [Conn.TLS] for a [ListenConfig.Check], given its context.
func ClientTLS(ctx context.Context) *tls.ConnectionState {
	if ep, ok := ctx.Value(clientKey{}).(*endpoint.Endpoint); ok {
		return ep.TLS()
	}
	return nil
}

// check returns the application's answer, unless the client gives up or the listener closes first.
func (r *request) check(data []byte) (answer hello, ok bool) {
	if r.config.Check == nil {
		return hello{kind: helloAccept}, true
	}
	ctx, cancel := context.WithCancel(context.WithValue(r.checks, clientKey{}, r.ep))
	defer cancel()
	gone := r.ep.NotifyDisconnect()
	defer gone.Cancel()
	gone.OnComplete(func(error) { cancel() })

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

// fail declines a client that has passed the check. It is refused only if there is none,
// since a refusal says that no application has seen the request.
func (r *request) fail(reason string) {
	if r.config.Check == nil {
		_ = r.ep.Refuse() // the client may have gone
	} else {
		r.decline(helloFail, reason)
	}
}

// decline tells the client why it gets no connection.
func (r *request) decline(kind helloKind, reason string) {
	limit := r.provider.Limits().RejectData
	reason = reason[:min(len(reason), max(limit-helloSize, 0))]
	if data, err := (hello{kind, []byte(reason)}).marshal(limit); err == nil {
		_ = r.ep.Reject(data) // the client may have gone
	}
}
