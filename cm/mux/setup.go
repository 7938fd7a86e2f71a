package mux

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net"

	"github.com/wv/wv/cm"
)

// Event implements [cm.Sink] for the link's own id. Whether its messages were delivered is of
// no interest, since each connection has its own marks.
func (l *link) Event(e cm.Event) {
	if e.Kind == cm.EventEnded {
		l.fail(cmp.Or(e.Err, errPeerGone))
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.Kind > cm.EventEnded || l.events[e.Kind] {
		return
	}
	l.events[e.Kind] = true
	if l.peerData == nil {
		l.peerData = e.Data
	}
	if e.Kind == cm.EventEstablished {
		l.local, l.remote = e.Local, e.Remote
	}
	l.rouse()
}

// await returns the first of the kinds that has come, with the peer's private data.
func (l *link) await(kinds ...cm.EventKind) (cm.EventKind, []byte, error) {
	for {
		l.mu.Lock()
		events, data := l.events, l.peerData
		l.mu.Unlock()
		for _, kind := range kinds {
			if events[kind] {
				return kind, data, nil
			}
		}
		if err := l.sleep(); err != nil {
			l.mu.Lock()
			more := l.events != events
			l.mu.Unlock()
			if !more {
				return 0, nil, err
			}
		}
	}
}

// dial sets up an outgoing link. It takes memory only once a listener has answered, which
// therefore sends nothing before it has heard from this side.
func (l *link) dial() error {
	if err := l.resolve(); err != nil {
		return err
	}
	if err := l.id.Connect(cm.Params{PrivateData: marshalHello(roleRequest, nil)}); err != nil {
		return err
	}
	kind, data, err := l.await(cm.EventEstablished, cm.EventReply)
	if rejected, ok := errors.AsType[*cm.RejectError](err); ok {
		_, err = parseAnswer(rejected.Data)
		return cmp.Or(err, badInput("hello"))
	}
	if err != nil {
		return err
	}
	l.maxConnections, err = parseAnswer(data)
	if err == nil && kind == cm.EventReply {
		err = l.id.Establish()
	}
	if err == nil {
		_, _, err = l.await(cm.EventEstablished)
	}
	if err != nil {
		return err
	}
	if err := l.allocate(); err != nil {
		return err
	}
	l.t.prefer(l)
	return nil
}

func (l *link) resolve() error {
	id, err := l.t.over.NewID(l)
	if err != nil {
		return err
	}
	l.id = id
	if l.route.from != "" {
		if _, err := id.Bind(net.JoinHostPort(l.route.from, "0")); err != nil {
			return err
		}
	}
	done, err := id.Resolve(l.route.to)
	if err == nil && !done {
		_, _, err = l.await(cm.EventResolved)
	}
	return err
}

// answer sets up an incoming link, or tells the client why not.
func (l *link) answer() error {
	if l.rejection != nil {
		return cmp.Or(l.id.Reject(l.rejection), cm.ErrRefused)
	}
	if err := l.allocate(); err != nil {
		l.listener.Dropped(l.remote, err)
		return cmp.Or(l.id.Reject(marshalHello(roleRefusal, []byte(err.Error()))), err)
	}
	l.maxConnections = l.t.MaxConnections
	data := marshalHello(roleAccept, binary.BigEndian.AppendUint32(nil, uint32(l.maxConnections)))
	if err := l.id.Accept(cm.Params{PrivateData: data}); err != nil {
		return err
	}
	_, _, err := l.await(cm.EventEstablished)
	return err
}
