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
	pooler, _ := t.(cm.Pooler)
	narrow := narrowTransport{t, unwrapping{pooler}, d.depth}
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
	cm.Pooler // is not called unless the limits have RecvPools
	depth     int
}

// unwrapping gives a transport's pools its own ids, in place of those that wrap them.
type unwrapping struct{ cm.Pooler }

type unwrappingPool struct{ cm.RecvPool }

func (u unwrapping) NewRecvPool(buffers []byte, size int, memory cm.Registration) (cm.RecvPool, error) {
	pool, err := u.Pooler.NewRecvPool(buffers, size, memory)
	return unwrappingPool{pool}, err
}

func (p unwrappingPool) Attach(id cm.ID, receiver cm.Receiver) error {
	return p.RecvPool.Attach(unwrap(id), receiver)
}

func unwrap(id cm.ID) cm.ID {
	if wrapper, ok := id.(interface{ unwrap() cm.ID }); ok {
		return unwrap(wrapper.unwrap())
	}
	return id
}

// Grant is not called unless the limits have Grants.
func (t narrowTransport) Grant(id cm.ID, memory cm.Registration, b []byte, access cm.Access) (cm.Window, error) {
	return t.Transport.(cm.Granter).Grant(unwrap(id), memory, b, access)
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

func (id *narrowID) unwrap() cm.ID { return id.ID }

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
