// Package cmwire is a link's wire on a connection of another transport, such as an RDMA device. It is all
// of mux, and the way by which auto uses a device.
package cmwire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/internal/cmerr"
)

// maxAnswering bounds the clients of one listener whose links are being set up or declined. Beyond
// it, a client is refused without a reason.
const maxAnswering = 1024

// Carrier is a [link.Carrier] that sets up each wire on a connection of the transport underneath.
type Carrier struct {
	over   cm.Transport
	limits cm.Limits
	users  users
}

// Open opens that transport.
func Open(driver cm.Driver, options cm.Options) (*Carrier, error) {
	over, err := driver.Open(options)
	if err != nil {
		return nil, err
	}
	l := over.Limits()
	if l.QueueDepth < depth || l.MaxMessage < messageSize {
		err := fmt.Errorf("%w: a link needs a queue depth of %d and messages of %d bytes, and %s has %d and %d",
			cm.ErrLimit, depth, messageSize, l.Network, l.QueueDepth, l.MaxMessage)
		return nil, errors.Join(err, over.Close(context.Background()))
	}
	c := &Carrier{over: over, limits: l}
	c.users.working, c.users.fail = context.WithCancelCause(context.Background())
	return c, nil
}

// Limits returns those of the transport underneath.
func (c *Carrier) Limits() cm.Limits { return c.limits }

// Close waits for no peer, since the links have done that.
func (c *Carrier) Close() error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return c.over.Close(ctx)
}

// Bind holds the address with an id that never connects.
func (c *Carrier) Bind(addr string) (net.Addr, func(), error) {
	id, err := c.over.NewID(c.newWire())
	if err != nil {
		return nil, nil, err
	}
	local, err := id.Bind(addr)
	if err != nil {
		id.Destroy()
		return nil, nil, err
	}
	return local, id.Destroy, nil
}

// Dial implements [link.Carrier].
func (c *Carrier) Dial(ctx context.Context, to link.Target) (link.Wire, error) {
	return c.Attach(ctx, to, nil, func([]byte) error { return nil })
}

// Attach is Dial for a link that exists. The token, of up to [MaxToken] bytes, goes to the listener's
// [Verify]. check is given the reply, which may be padded with zeros.
func (c *Carrier) Attach(ctx context.Context, to link.Target, token []byte, check func(reply []byte) error) (link.Wire, error) {
	if err := c.users.add(); err != nil {
		return nil, err
	}
	w := c.newWire()
	var err error
	w.id, err = c.over.NewID(w)
	if err != nil {
		c.users.done()
		return nil, err
	}
	return w.setUp(w.dial(ctx, to.From, to.Addr, token, check))
}

// setUp follows the handshake, and releases a wire for which that has failed.
func (w *wire) setUp(err error) (link.Wire, error) {
	if err != nil {
		_, released := w.Close()
		if released != nil {
			err = errors.Join(err, released)
		}
		return nil, err
	}
	w.poller = w.id.Poller()
	if w.peerFeatures&ownFeatures(&w.limits)&featureDirect != 0 {
		return directWire{w, make(chan struct{}, maxPieces)}, nil
	}
	return w, nil
}

// dial takes memory for a new link only once a listener has answered, which therefore sends nothing before it has
// heard from this side. For a link that exists it does so first, or the server would give up a good wire for one that fails.
func (w *wire) dial(ctx context.Context, from, to string, token []byte, check func([]byte) error) error {
	if from != "" {
		if _, err := w.id.Bind(net.JoinHostPort(from, "0")); err != nil {
			return err
		}
	}
	done, err := w.id.Resolve(to)
	if err == nil && !done {
		_, err = w.await(ctx, cm.EventResolved)
	}
	if err == nil && token != nil {
		err = w.allocate()
	}
	if err == nil {
		err = w.id.Connect(cm.Params{PrivateData: marshalFeatures(roleRequest, &w.limits, token)})
	}
	if err != nil {
		return err
	}
	answer, err := w.await(ctx, cm.EventEstablished, cm.EventReply)
	if rejected, ok := errors.AsType[*cm.RejectError](err); ok {
		_, err = parseAnswer(rejected.Data)
		return cmp.Or(err, link.BadInput("hello"))
	}
	if err != nil {
		return err
	}
	features, err := parseAnswer(answer.Data)
	if err == nil {
		err = check(parseHello(answer.Data).token())
	}
	if err == nil && answer.Kind == cm.EventReply {
		err = w.id.Establish()
	}
	if err == nil {
		_, err = w.await(ctx, cm.EventEstablished)
	}
	if err == nil && token == nil {
		err = w.allocate()
	}
	w.peerFeatures = features
	return err
}

// listener is a listener underneath, and its sink.
type listener struct {
	cm.Listener
	link.Door
	keep      func() bool // from being destroyed by the device's failure
	destroyed sync.Once
	carrier   *Carrier
	verify    Verify // nil unless its wires are for links that exist
	answering atomic.Int32
}

// Listen implements [link.Carrier].
func (c *Carrier) Listen(addr string, door link.Door) (cm.Listener, error) {
	return c.ListenForLinks(addr, door, nil)
}

// Verify decides on a client's token, which may be padded with zeros, before any memory is set aside for it. The
// wire goes to take, whose error is that of a [link.Answer]. If the wire cannot be set up, take is given nil.
type Verify func(token []byte) (reply []byte, take func(link.Wire) error, err error)

// ListenForLinks is Listen for the clients of Attach.
func (c *Carrier) ListenForLinks(addr string, door link.Door, verify Verify) (cm.Listener, error) {
	if err := c.users.add(); err != nil {
		return nil, err
	}
	ln := &listener{Door: door, carrier: c, verify: verify}
	var err error
	ln.Listener, err = c.over.Listen(addr, ln)
	if err != nil {
		c.users.done()
		return nil, err
	}
	ln.keep = context.AfterFunc(c.users.working, func() {
		door.Fail(context.Cause(c.users.working))
		ln.destroy()
	})
	return ln, nil
}

// Destroy implements [cm.Listener].
func (ln *listener) Destroy() {
	ln.keep()
	ln.destroy()
}

func (ln *listener) destroy() {
	ln.destroyed.Do(func() {
		ln.Listener.Destroy()
		ln.carrier.users.done()
	})
}

// Request implements [cm.ListenSink]. A sink may not call the transport, so even a rejection needs a goroutine.
func (ln *listener) Request(id cm.ID, request cm.Event) cm.Sink {
	if answering := ln.answering.Add(1); answering > maxAnswering {
		ln.answering.Add(-1)
		ln.Dropped(request.Remote, cmerr.ErrFull)
		return nil
	}
	if err := ln.carrier.users.add(); err != nil {
		ln.answering.Add(-1)
		return nil
	}
	w := ln.carrier.newWire()
	w.id, w.listens = id, true
	ln.Take(request.Remote, func(ctx context.Context, admit func() error) (link.Wire, error) {
		defer ln.answering.Add(-1)
		if ln.verify == nil {
			return w.setUp(w.answer(ctx, request.Data, func([]byte) ([]byte, error) { return nil, admit() }))
		}
		var take func(link.Wire) error
		wire, err := w.setUp(w.answer(ctx, request.Data, func(token []byte) (reply []byte, err error) {
			reply, take, err = ln.verify(token)
			return reply, err
		}))
		if take == nil {
			return nil, err
		}
		return nil, cmp.Or(take(wire), err)
	})
	return w
}

// answer sets up an incoming link, or tells the client why not.
func (w *wire) answer(ctx context.Context, request []byte, admit func(token []byte) (reply []byte, err error)) error {
	if rejection := checkRequest(request); rejection != nil {
		_ = w.id.Reject(rejection) // the client may have gone
		return errPlainClient
	}
	reply, err := admit(parseHello(request).token())
	if err == nil {
		w.peerFeatures = parseHello(request).features()
		err = w.allocate()
	}
	if err != nil {
		_ = w.id.Reject(marshalHello(roleRefusal, []byte(reason(err))))
		return err
	}
	err = w.id.Accept(cm.Params{PrivateData: marshalFeatures(roleAccept, &w.limits, reply)})
	if err == nil {
		_, err = w.await(ctx, cm.EventEstablished)
	}
	if errors.Is(err, cm.ErrDisconnected) {
		return link.ErrPeerGone
	}
	return err
}

// reason fits in a hello, which would cut the remedy off a device's own message.
func reason(err error) string {
	if errors.Is(err, cm.ErrLimit) && errors.Is(err, syscall.ENOMEM) {
		return "no room to lock memory: check its ulimit -l"
	}
	return link.Reason(err)
}
