package sim

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
)

type window struct {
	cm.Window
	id     *id
	closed atomic.Bool
}

func (c *id) Grant(memory cm.Registration, b []byte, access cm.Access) (cm.Window, error) {
	t := c.transport
	injected := t.device.begin(Grant)
	r, ownMemory := memory.(*registration)
	if !ownMemory || r.closed.Load() {
		return nil, t.device.fabric.violate(errors.New("sim: Grant without an open registration of the transport"))
	}
	t.device.fabric.mu.Lock()
	err := cmp.Or(c.trap(Grant), t.admit(Grant, injected))
	t.device.fabric.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return &window{Window: soft.Grant(c, b, access), id: c}, nil
}

func (w *window) Close() error {
	injected := w.id.device.begin(Revoke)
	f := w.id.device.fabric
	if again := w.closed.Swap(true); again {
		return f.violate(errors.New("sim: window closed twice"))
	}
	f.mu.Lock()
	trapped := w.id.trap(Revoke)
	f.mu.Unlock()
	return errors.Join(injected, trapped, w.Window.Close())
}
