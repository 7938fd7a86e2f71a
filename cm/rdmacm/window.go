//go:build rdma && linux && cgo

package rdmacm

// A grant is a memory window of type 2. The request that binds it goes through the send queue, and
// the window can't be closed while the device holds that request. Close must wait for no peer, so a
// bind is posted only when nothing but binds is ahead of it. The caller's transfers that have not
// been posted wait behind it, so a Send never carries a key that does not work yet.

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// bindTimeout bounds the wait for a bind, which takes a working device microseconds.
const bindTimeout = 5 * time.Second

var errBindTimeout = fmt.Errorf("%w: the device has not bound a memory window in %v", cm.ErrDisconnected, bindTimeout)

// windows are an id's. They are guarded by id.mu.
type windows struct {
	open     map[uint32]*window // by key
	unbound  list.List[window]  // whose binds have not been posted
	bindable bool               // the queue pair is ready to send
}

type window struct {
	id      *id
	verbs   verbsMW
	memory  *registration
	private bool // memory was made for this window
	remote  cm.Remote
	access  cm.Access

	member  list.Node[window] // of windows.unbound
	posted  bool              // its bind; guarded by id.mu
	settled chan struct{}     // closed once it is bound or has ended
	settle  func()
}

func (id *id) Grant(memory cm.Registration, b []byte, access cm.Access) (cm.Window, error) {
	t := id.transport
	r, registered := memory.(*registration)
	switch {
	case !t.limits.Grants:
		return nil, fmt.Errorf("%w: %s has no memory windows for one connection", errors.ErrUnsupported, t.Name)
	case !registered:
		return nil, errors.New("the memory is not of this transport")
	case r.readOnly:
		return nil, fmt.Errorf("%w: the device may only read it, and so can bind no window to it", cm.ErrBadMemory)
	case t.maxWindow > 0 && uint64(len(b)) > t.maxWindow:
		return nil, fmt.Errorf("%w: the grant has %d bytes, and the device allows at most %d", cm.ErrLimit, len(b), t.maxWindow)
	}
	w := &window{id: id, memory: r, access: access, settled: make(chan struct{})}
	w.settle = sync.OnceFunc(func() { close(w.settled) })
	if err := w.allocate(b); err != nil {
		return nil, err
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	if err := id.endError(); err != nil {
		return nil, errors.Join(err, w.free())
	}
	if id.windows.open == nil {
		id.windows.open = make(map[uint32]*window)
	}
	id.windows.open[w.remote.Key] = w
	id.windows.unbound.PushBack(&w.member, w)
	t.granted.Store(w.remote.Key, id)
	id.advance()
	return w, nil
}

func (w *window) allocate(b []byte) (err error) {
	t := w.id.transport
	if w.verbs, err = t.domain.pd.newMW(); err != nil {
		return memoryError("a memory window", err)
	}
	w.remote = cm.Remote{Addr: addressOf(b), Len: uint64(len(b)), Key: w.verbs.nextKey()}
	if t.looseWindows { // so the window gets a region of just its own bytes
		if w.memory, err = t.domain.register(b, cm.Local); err != nil {
			return errors.Join(err, w.free())
		}
		w.private = true
	}
	return nil
}

func (w *window) free() error {
	err := w.verbs.close()
	if w.private {
		err = errors.Join(err, w.memory.end())
	}
	return err
}

func (w *window) Remote() cm.Remote { return w.remote }

func (w *window) Close() error {
	id := w.id
	id.mu.Lock()
	defer id.mu.Unlock()
	if w.posted {
		id.mu.Unlock()
		w.awaitBind()
		id.mu.Lock()
	}
	err := w.end()
	id.advance() // the transfers that its bind held back
	return err
}

// awaitBind ends the connection if time runs out, since nobody then knows whether the key works.
func (w *window) awaitBind() {
	w.id.drain()
	w.id.await(w.settled, bindTimeout)
	select {
	case <-w.settled:
	default:
		w.id.abort(errBindTimeout)
	}
}

// end does nothing the second time. It needs id.mu, as do the three methods below.
func (w *window) end() error {
	id, key := w.id, w.remote.Key
	if id.windows.open[key] != w {
		return nil
	}
	delete(id.windows.open, key)
	id.transport.granted.Delete(key)
	if !w.posted {
		id.windows.unbound.Remove(&w.member)
	}
	w.settle()
	if err := w.free(); id.transport.failed() == nil {
		return err
	}
	return nil // the kernel has released it along with the device
}

// feedBinds posts the binds that the device can do at once.
func (id *id) feedBinds() {
	ws := &id.windows
	for ws.unbound.Len() > 0 && ws.bindable && id.onlyBinding() && id.own.busy < ownDepth && id.live() {
		w := ws.unbound.Front()
		ws.unbound.Remove(&w.member)
		w.posted = true
		id.own.Push(transfer{role: asBind, window: w})
		id.feedSends(&id.own, ownDepth, ownBit)
	}
}

// onlyBinding reports whether the send queue holds nothing that waits for the peer, as a keep-alive
// does. A bind follows nothing but binds, so the newest of the transport's own transfers tells.
func (id *id) onlyBinding() bool {
	n := id.own.Len()
	return id.sends.busy == 0 && (n == 0 || id.own.At(n-1).role == asBind)
}

// invalidated frees a window that the device has ended for the peer. Its Close may have come first.
func (id *id) invalidated(key uint32) error {
	if w := id.windows.open[key]; w != nil {
		return w.end()
	}
	if _, anothers := id.transport.granted.Load(key); anothers { // which rxe lets through
		return errPeerAccess
	}
	return nil
}

// bindEarlyWindows follows the move to the sending state, and precedes the step of the handshake
// after which the peer may use a key from private data.
func (id *id) bindEarlyWindows() {
	id.mu.Lock()
	id.windows.bindable = true
	early := id.windows.unbound.Values()
	id.feedBinds()
	id.mu.Unlock()
	for _, w := range early {
		w.awaitBind()
	}
}

func (id *id) closeWindows() {
	id.mu.Lock()
	defer id.mu.Unlock()
	for _, w := range id.windows.open {
		_ = w.end() // fails only if the device has gone
	}
}
