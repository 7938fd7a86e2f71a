package sim

import (
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/swqp"
)

const network = "sim"

// The private data sizes are those of librdmacm on InfiniBand.
var limits = cm.Limits{
	Network:         network,
	ConnectData:     56,
	AcceptData:      196,
	RejectData:      148,
	PadsData:        true,
	QueueDepth:      swqp.QueueDepth,
	MaxMessage:      swqp.MaxMessage,
	MaxUnregistered: swqp.MaxMessage,
}

// device is one transport on the fabric.
type device struct {
	fabric *Fabric
	domain swqp.Domain

	ids, listeners int // guarded by fabric.mu

	// A completion, which runs with fabric.mu held, may close a registration.
	registrations atomic.Int64
	closed        atomic.Bool
}

func (d *device) Limits() cm.Limits { return limits }

// usable returns an error if the device may not be called.
func (d *device) usable(call string) error {
	if d.closed.Load() {
		return d.fabric.violate(fmt.Errorf("sim: %s on a closed transport", call))
	}
	return nil
}

func (d *device) NewID(sink cm.Sink) (cm.ID, error) {
	c := d.newID(sink)
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	if err := d.usable("NewID"); err != nil {
		return nil, err
	}
	d.count(1)
	return c, nil
}

func (d *device) newID(sink cm.Sink) *id {
	c := &id{device: d}
	c.qp.Config = swqp.Config{Lock: &d.fabric.mu, Sink: sink, Domain: &d.domain}
	return c
}

func (d *device) count(ids int) {
	d.ids += ids
	d.fabric.stats.IDs += ids
}

func (d *device) Close() error {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	if err := d.usable("Close"); err != nil {
		return err
	}
	d.closed.Store(true)
	if registrations := int(d.registrations.Load()); d.ids+d.listeners+registrations > 0 {
		return d.fabric.violate(fmt.Errorf("sim: transport closed before %d ids, %d listeners and %d registrations",
			d.ids, d.listeners, registrations))
	}
	return nil
}

type listener struct {
	device  *device
	sink    cm.ListenSink
	binding *binding
}

func (d *device) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	err := d.usable("Listen")
	if err != nil {
		return nil, err
	}
	l := &listener{device: d, sink: sink}
	if l.binding, err = d.fabric.ports.bind(addr, l); err != nil {
		return nil, err
	}
	d.listeners++
	return l, nil
}

func (l *listener) Addr() net.Addr { return &l.binding.addr }

func (l *listener) Destroy() {
	f := l.device.fabric
	f.mu.Lock()
	defer f.mu.Unlock()
	if l.sink == nil {
		_ = f.violate(errors.New("sim: listener destroyed twice"))
		return
	}
	l.sink = nil
	f.ports.release(l.binding)
	l.device.listeners--
}

type registration struct {
	cm.Registration
	device *device
	closed atomic.Bool
}

func (d *device) Register(b []byte, access cm.Access) (cm.Registration, error) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	if err := d.usable("Register"); err != nil {
		return nil, err
	}
	r, err := d.domain.Register(b, access)
	if err != nil {
		return nil, err
	}
	d.registrations.Add(1)
	return &registration{Registration: r, device: d}, nil
}

func (r *registration) Close() error {
	if r.closed.Swap(true) {
		return r.device.fabric.violate(errors.New("sim: registration closed twice"))
	}
	err := errors.Join(r.device.usable("deregistration"), r.Registration.Close())
	r.device.registrations.Add(-1)
	return err
}
