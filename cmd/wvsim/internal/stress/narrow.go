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

func (d narrowDriver) Open(options cm.Options) (cm.Transport, error) {
	t, err := d.Driver.Open(options)
	if err != nil {
		return nil, err
	}
	return narrowTransport{t, d.depth}, nil
}

type narrowTransport struct {
	cm.Transport
	depth int
}

func (t narrowTransport) Limits() cm.Limits {
	limits := t.Transport.Limits()
	limits.PostsAll = false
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

// Post takes a chain whole or not at all. It posts a copy, whose last result gives the room back.
func (id *narrowID) Post(op *cm.Op) error {
	posted := &id.others
	if op.Kind == cm.OpRecv {
		posted = &id.receives
	}
	first := op
	var chain []cm.Op
	for ; op != nil && len(chain) <= id.limits.QueueDepth; op = op.Next {
		chain = append(chain, *op)
	}
	length := int64(len(chain))
	if posted.Load()+length > int64(id.limits.QueueDepth) {
		return cm.ErrLimit
	}
	for i := range length - 1 {
		chain[i].Next = &chain[i+1]
	}
	done := chain[length-1].Done
	chain[length-1].Done = completer(func(n int, err error) {
		posted.Add(-length)
		first.Info = chain[0].Info // for a receive
		done.Complete(n, err)
	})
	posted.Add(length)
	err := id.ID.Post(&chain[0])
	if err != nil {
		posted.Add(-length)
	}
	return err
}

type completer func(int, error)

func (f completer) Complete(n int, err error) { f(n, err) }
