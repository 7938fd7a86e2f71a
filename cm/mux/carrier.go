package mux

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/internal/cmerr"
)

// maxAnswering bounds the clients of one listener whose links are being set up or declined. Beyond
// it, a client is refused without a reason.
const maxAnswering = 1024

// carrier sets up each wire on a connection of the transport underneath.
type carrier struct {
	over   cm.Transport
	limits cm.Limits
}

// Close waits for no peer, since the links have done that.
func (c *carrier) Close() error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return c.over.Close(ctx)
}

// Bind holds the address with an id that never connects.
func (c *carrier) Bind(addr string) (net.Addr, func(), error) {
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

func (c *carrier) Dial(ctx context.Context, from, to string) (link.Wire, error) {
	w := c.newWire()
	var err error
	w.id, err = c.over.NewID(w)
	if err != nil {
		return nil, err
	}
	return w.setUp(w.dial(ctx, from, to))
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
	return w, nil
}

// dial takes memory only once a listener has answered, which therefore sends nothing before it has heard from this side.
func (w *wire) dial(ctx context.Context, from, to string) error {
	if from != "" {
		if _, err := w.id.Bind(net.JoinHostPort(from, "0")); err != nil {
			return err
		}
	}
	done, err := w.id.Resolve(to)
	if err == nil && !done {
		_, err = w.await(ctx, cm.EventResolved)
	}
	if err == nil {
		err = w.id.Connect(cm.Params{PrivateData: marshalFeatures(roleRequest, &w.limits)})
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
	if err == nil && answer.Kind == cm.EventReply {
		err = w.id.Establish()
	}
	if err == nil {
		_, err = w.await(ctx, cm.EventEstablished)
	}
	if err != nil {
		return err
	}
	return w.allocate(features)
}

// listener is the sink of a listener underneath.
type listener struct {
	link.Door
	carrier   *carrier
	answering atomic.Int32
}

func (c *carrier) Listen(addr string, door link.Door) (cm.Listener, error) {
	return c.over.Listen(addr, &listener{Door: door, carrier: c})
}

// Request implements [cm.ListenSink]. A sink may not call the transport, so even a rejection needs a goroutine.
func (ln *listener) Request(id cm.ID, request cm.Event) cm.Sink {
	if answering := ln.answering.Add(1); answering > maxAnswering {
		ln.answering.Add(-1)
		ln.Dropped(request.Remote, cmerr.ErrFull)
		return nil
	}
	w := ln.carrier.newWire()
	w.id, w.listens = id, true
	ln.Take(request.Remote, func(ctx context.Context, admit func() error) (link.Wire, error) {
		defer ln.answering.Add(-1)
		return w.setUp(w.answer(ctx, request.Data, admit))
	})
	return w
}

// answer sets up an incoming link, or tells the client why not.
func (w *wire) answer(ctx context.Context, request []byte, admit func() error) error {
	if rejection := checkRequest(request); rejection != nil {
		_ = w.id.Reject(rejection) // the client may have gone
		return errPlainClient
	}
	err := admit()
	if err == nil {
		err = w.allocate(parseHello(request).features())
	}
	if err != nil {
		_ = w.id.Reject(marshalHello(roleRefusal, []byte(link.Reason(err))))
		return err
	}
	err = w.id.Accept(cm.Params{PrivateData: marshalFeatures(roleAccept, &w.limits)})
	if err == nil {
		_, err = w.await(ctx, cm.EventEstablished)
	}
	if errors.Is(err, cm.ErrDisconnected) {
		return link.ErrPeerGone
	}
	return err
}
