package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/list"
)

const network = "sim"

// maxMessage is rxe's, the least of any device.
const maxMessage = 8 << 20

// The private data sizes are those of librdmacm on InfiniBand.
var limits = soft.Limits(cm.Limits{
	Network:      network,
	ConnectData:  56,
	AcceptData:   196,
	RejectData:   148,
	PadsData:     true,
	MaxMessage:   maxMessage,
	MaxImmediate: math.MaxUint32,
})

// transport is one opening of a device.
type transport struct {
	soft.Pools
	device *Device
	domain soft.Domain

	ids, listeners int // guarded by fabric.mu

	// A completion, which runs with fabric.mu held, may close a registration.
	registrations atomic.Int64
	closed        atomic.Bool
}

func (t *transport) Limits() cm.Limits {
	l := limits
	l.CompletesEarly = t.device.fabric.seeded()
	l.HidesCrashes = l.CompletesEarly
	return l
}

// usable returns an error if the transport may not be called.
func (t *transport) usable(call Call) error {
	if t.closed.Load() {
		return t.device.fabric.violate(fmt.Errorf("sim: %s on a closed transport", call))
	}
	return nil
}

// admit returns an error if the transport can make nothing new. It needs the fabric's lock.
func (t *transport) admit(call Call, injected error) error {
	if err := t.usable(call); err != nil {
		return err
	}
	if t.device.removed {
		return cm.ErrDeviceRemoved
	}
	return injected
}

func (t *transport) NewID(sink cm.Sink) (cm.ID, error) {
	injected := t.device.begin(NewID)
	c := t.newID(sink)
	t.device.fabric.mu.Lock()
	defer t.device.fabric.mu.Unlock()
	if err := t.admit(NewID, injected); err != nil {
		return nil, err
	}
	t.adopt(c)
	return c, nil
}

func (t *transport) newID(sink cm.Sink) *id {
	c := &id{transport: t, device: t.device, sink: sink}
	c.qp.Config = soft.Config{Sink: c, Domain: &t.domain, CompletesEarly: t.device.fabric.seeded(), Peer: soft.Marking}
	return c
}

func (t *transport) adopt(c *id) {
	t.ids++
	t.device.fabric.stats.IDs++
	t.device.ids.PushBack(&c.member, c)
}

func (t *transport) forget(c *id) {
	t.ids--
	t.device.fabric.stats.IDs--
	t.device.ids.Remove(&c.member)
}

func (t *transport) Links() cm.Links { return cm.Links{} }

func (t *transport) Close(context.Context) error {
	injected := t.device.begin(Close)
	t.device.fabric.mu.Lock()
	defer t.device.fabric.mu.Unlock()
	if err := t.usable(Close); err != nil {
		return err
	}
	t.closed.Store(true)
	if registrations := int(t.registrations.Load()); t.ids+t.listeners+registrations > 0 {
		return t.device.fabric.violate(fmt.Errorf("sim: transport closed before %d ids, %d listeners and %d registrations",
			t.ids, t.listeners, registrations))
	}
	return injected
}

type listener struct {
	*transport
	sink    cm.ListenSink
	member  list.Node[listener]
	binding *binding
}

func (t *transport) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	injected := t.device.begin(Listen)
	t.device.fabric.mu.Lock()
	defer t.device.fabric.mu.Unlock()
	err := t.admit(Listen, injected)
	if err != nil {
		return nil, err
	}
	l := &listener{transport: t, sink: sink}
	l.binding, err = t.device.fabric.ports.bind(addr, l)
	if err != nil {
		return nil, err
	}
	t.listeners++
	t.device.listeners.PushBack(&l.member, l)
	return l, nil
}

func (l *listener) Addr() net.Addr { return &l.binding.addr }

func (l *listener) Destroy() {
	_ = l.device.begin(Unlisten)
	f := l.device.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	if l.sink == nil {
		_ = f.violate(errors.New("sim: listener destroyed twice"))
		return
	}
	l.sink = nil
	f.ports.release(l.binding)
	l.listeners--
	l.device.listeners.Remove(&l.member)
}

type registration struct {
	cm.Registration
	owner  *transport
	closed atomic.Bool
}

func (t *transport) Register(b []byte, access cm.Access) (cm.Registration, error) {
	injected := t.device.begin(Register)
	t.device.fabric.mu.Lock()
	defer t.device.fabric.mu.Unlock()
	if err := t.admit(Register, injected); err != nil {
		return nil, err
	}
	r, err := t.domain.Register(b, access)
	if err != nil {
		return nil, err
	}
	t.registrations.Add(1)
	return &registration{Registration: r, owner: t}, nil
}

func (r *registration) Close() error {
	injected := r.owner.device.begin(Deregister)
	if again := r.closed.Swap(true); again {
		return r.owner.device.fabric.violate(errors.New("sim: registration closed twice"))
	}
	err := errors.Join(injected, r.owner.usable(Deregister), r.Registration.Close())
	r.owner.registrations.Add(-1)
	return err
}
