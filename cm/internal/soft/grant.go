package soft

import (
	"github.com/wv/wv/cm"
)

// window is memory that one queue pair's peer may reach. It is guarded by that one's lock.
type window struct {
	owner  QPOwner
	key    uint32
	access cm.Access
	buf    []byte
}

// Grant is [cm.ID.Grant] for the owner's queue pair.
func Grant(owner QPOwner, b []byte, access cm.Access) cm.Window {
	w := &window{owner: owner, access: access, buf: b}
	owner.WithQP(func(q *QP) {
		q.expectTraffic()
		if q.windows == nil {
			q.windows = make(map[uint32]*window)
		}
		for w.key == 0 || q.windows[w.key] != nil {
			w.key = q.Domain.windowKey()
		}
		q.windows[w.key] = w
	})
	return w
}

// windowKey returns an even number, which no region's key is. It goes through them all before it
// repeats one, from a random start. A window's key need not be secret, since it works on one connection.
func (d *Domain) windowKey() uint32 {
	d.seedWindows.Do(func() { d.lastWindow.Store(randomKey() &^ 1) })
	return d.lastWindow.Add(2)
}

func isWindow(key uint32) bool { return key&1 == 0 }

func (w *window) Remote() cm.Remote { return cm.Remote{Len: uint64(len(w.buf)), Key: w.key} }

func (w *window) Close() error {
	w.owner.WithQP(func(q *QP) {
		if q.windows[w.key] == w {
			delete(q.windows, w.key)
		}
	})
	return nil
}

// invalidate ends a window at the peer's wish. A region's key is shared by the domain's
// connections, so no peer may end that.
func (q *QP) invalidate(key uint32) Fault {
	if q.windows[key] == nil {
		return CannotInvalidate
	}
	delete(q.windows, key)
	return OK
}

// fetchesThrough reports whether a Read or atomic with that key awaits its response. The peer
// serves those late, so a Send that invalidates the key must not leave before then.
func (q *QP) fetchesThrough(key uint32) bool {
	for i := range q.reads.Len() {
		if op := *q.reads.At(i); op != probeOp && op.Remote.Key == key {
			return true
		}
	}
	return false
}
