package stress

import (
	"sync/atomic"

	"github.com/wv/wv/cm"
)

// narrowDriver gives outgoing connections queues as short as a small device's. The software
// transports take any number of transfers, so without it none would wait in the endpoint.
type narrowDriver struct {
	cm.Driver
	depth int
}

func (d narrowDriver) Open() (cm.Transport, error) {
	t, err := d.Driver.Open()
	if err != nil {
		return nil, err
	}
	narrow := narrowTransport{t, d.depth}
	if lingerer, ok := t.(cm.Lingerer); ok {
		return struct {
			narrowTransport
			cm.Lingerer
		}{narrow, lingerer}, nil
	}
	return narrow, nil
}

type narrowTransport struct {
	cm.Transport
	depth int
}

func (t narrowTransport) Limits() cm.Limits {
	limits := t.Transport.Limits()
	limits.QueueDepth = min(limits.QueueDepth, t.depth)
	return limits
}

func (t narrowTransport) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := t.Transport.NewID(sink)
	if err != nil {
		return nil, err
	}
	return &narrowID{ID: id, limits: t.Limits()}, nil
}

type narrowID struct {
	cm.ID
	limits           cm.Limits
	receives, others atomic.Int64
}

func (id *narrowID) Post(op *cm.Op) error {
	posted := &id.others
	if op.Kind == cm.OpRecv {
		posted = &id.receives
	}
	if posted.Load() >= int64(id.limits.QueueDepth) {
		return cm.ErrLimit
	}
	counted, done := *op, op.Done
	counted.Done = completer(func(n int, err error) {
		posted.Add(-1)
		done.Complete(n, err)
	})
	posted.Add(1)
	err := id.ID.Post(&counted)
	if err != nil {
		posted.Add(-1)
	}
	return err
}

type completer func(int, error)

func (f completer) Complete(n int, err error) { f(n, err) }
