package stress

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
)

// poster stands in for an id's Post.
type poster func(realID, *cm.Op) error

type realID struct {
	cm.ID
	sink cm.Sink
}

// faulty returns a run on sim in which the client's ids post with post.
func faulty(post poster) Stress {
	return Stress{Listen: "127.0.0.1:0", Seed: 1, Driver: func() cm.Driver {
		return faultyDriver{Driver: sim.NewFabric(sim.Config{}), post: post}
	}}
}

// faultyDriver changes what the ids of outgoing connections do. Either function may be nil.
type faultyDriver struct {
	cm.Driver
	post  poster
	event func(*cm.Event)
}

func (d faultyDriver) Open(options cm.Options) (cm.Transport, error) {
	t, err := d.Driver.Open(options)
	return faultyTransport{t, d}, err
}

type faultyTransport struct {
	cm.Transport
	faults faultyDriver
}

// Limits has each transfer posted alone and in one buffer, so that a poster sees it all.
func (t faultyTransport) Limits() cm.Limits {
	limits := t.Transport.Limits()
	limits.PostsAll = false
	limits.MaxChain, limits.MaxBuffers, limits.Grants = 1, 1, false
	return limits
}

func (t faultyTransport) NewID(sink cm.Sink) (cm.ID, error) {
	if t.faults.event != nil {
		sink = faultySink{sink, t.faults.event}
	}
	id, err := t.Transport.NewID(sink)
	if t.faults.post != nil {
		id = faultyID{realID{id, sink}, t.faults.post}
	}
	return id, err
}

type faultyID struct {
	realID
	post poster
}

func (id faultyID) Post(op *cm.Op) error { return id.post(id.realID, op) }

type faultySink struct {
	cm.Sink
	change func(*cm.Event)
}

func (s faultySink) Event(e cm.Event) {
	s.change(&e)
	s.Sink.Event(e)
}

func reportLosses(e *cm.Event) {
	if e.Kind == cm.EventSettled {
		e.Err = cm.ErrUndelivered
	}
}

func hideLosses(e *cm.Event) {
	if e.Kind == cm.EventSettled {
		e.Err = nil
	}
}

func hideFailures(e *cm.Event) {
	if e.Kind == cm.EventEnded {
		e.Err = nil
	}
}
