//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
)

// recvPool is a shared receive queue. A slot's completion comes on the completion queue of
// the connection whose message took it. See attachment.go for that side.
type recvPool struct {
	transport   *transport
	srq         verbsSRQ
	buffers     []byte
	size, slots int
	key         uint32

	// users counts the caller until Close, and each id that has made a queue pair. On iWARP
	// one of those can outlive its connection, and the device keeps the queue until then.
	users atomic.Int32
}

func (t *transport) NewRecvPool(buffers []byte, size int, memory cm.Registration) (cm.RecvPool, error) {
	r, registered := memory.(*registration)
	slots := len(buffers) / max(size, 1)
	// A completion queue must have room for every slot, and for connections besides.
	most := min(t.maxShared, t.maxCQ/2, maxDepth)
	switch {
	case !t.limits.RecvPools:
		return nil, fmt.Errorf("%w: %s has no shared receive queues, or its driver loses their buffers", errors.ErrUnsupported, t.Name)
	case !registered || size < 1 || slots < 1:
		return nil, errors.New("a pool needs at least one buffer, in memory that this transport has registered")
	case slots > most:
		return nil, fmt.Errorf("%w: the pool has %d buffers, and the device allows at most %d", cm.ErrLimit, slots, most)
	}
	srq, err := t.domain.pd.newSRQ(slots)
	if err != nil {
		return nil, cmp.Or(t.failed(), memoryError(fmt.Sprintf("a shared receive queue of depth %d", slots), err))
	}
	p := &recvPool{transport: t, srq: srq, buffers: buffers, size: size, slots: slots, key: r.key}
	p.users.Store(1)
	for slot := range slots {
		if err := p.post(slot); err != nil {
			return nil, errors.Join(err, p.Close())
		}
	}
	return p, nil
}

func (id *id) RecvFrom(pool cm.RecvPool, receiver cm.Receiver) error {
	p, ours := pool.(*recvPool)
	if !ours || id.transport != p.transport {
		return errors.New("the id and the pool are not of one transport")
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.phase != idle && id.phase != requested || id.attached != nil || id.recvs.Len() > 0 {
		return cmp.Or(id.endError(), cmerr.ErrOutOfOrder)
	}
	id.attached = &attachment{pool: p, receiver: receiver, lastWQE: make(chan struct{}, 1)}
	return nil
}

func (p *recvPool) Post(slot int) {
	_ = p.post(slot) // there is room for every slot, so it fails only if the device has gone
}

func (p *recvPool) post(slot int) error {
	return p.srq.post(slotBits|tag(slot), p.buffer(slot), p.key)
}

func (p *recvPool) buffer(slot int) []byte { return p.buffers[slot*p.size:][:p.size] }

func (p *recvPool) Close() error {
	err := p.leave()
	if errors.Is(p.transport.failed(), cm.ErrDeviceRemoved) {
		return nil // the kernel has released what the call could not
	}
	return err
}

func (p *recvPool) leave() error {
	if left := p.users.Add(-1); left > 0 {
		return nil
	}
	return p.srq.close()
}
