package sim

import (
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// Device is one host's NIC, and the [cm.Driver] for it. Open a provider on a Device,
// instead of on its fabric, to aim faults at that provider alone.
type Device struct {
	Faults

	// Guarded by fabric.mu.
	ids       list.List[id]
	listeners list.List[listener]
	removed   bool
}

// NewDevice adds a device to the fabric. It needs no closing.
func (f *Fabric) NewDevice() *Device {
	d := new(Device)
	d.Faults = Faults{fabric: f, only: d}
	return d
}

// Open opens a transport on the device.
func (d *Device) Open(cm.Options) (cm.Transport, error) {
	if delay := d.fabric.config.DeviceDelay; delay < 0 {
		return nil, fmt.Errorf("sim: DeviceDelay is %v, want 0 or more", delay)
	}
	if err := d.begin(Open); err != nil {
		return nil, err
	}
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	if d.removed {
		return nil, cm.ErrDeviceRemoved
	}
	return &transport{device: d}, nil
}

var (
	errPartition = fmt.Errorf("%w: the network is partitioned", cm.ErrUnreachable)
	errUnplugged = fmt.Errorf("%w: its device has gone", cm.ErrUnreachable)
	errKilled    = fmt.Errorf("%w: reset by the peer", cm.ErrDisconnected)
)

// Remove unplugs the device for good. Its listeners, connections and later calls fail
// with [cm.ErrDeviceRemoved], and its peers' connections with [cm.ErrUnreachable].
// Its addresses become free. Its providers still need closing.
func (d *Device) Remove() { d.remove(errUnplugged, false) }

// Kill is what the death of the device's process looks like from outside: its peers'
// connections are reset, and fail with [cm.ErrDisconnected]. With a [Config.Seed], some of
// them seem to end in order instead. Otherwise it is like Remove.
func (d *Device) Kill() { d.remove(errKilled, true) }

func (d *Device) remove(peersSee error, crash bool) {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	if d.removed {
		return
	}
	d.removed = true
	for _, l := range d.listeners.Values() {
		d.fabric.ports.release(l.binding)
		l.sink.Fail(cm.ErrDeviceRemoved)
	}
	for _, c := range d.ids.Values() {
		if c.binding != nil {
			d.fabric.ports.release(c.binding)
		}
		hidden := crash && c.phase == established && d.fabric.toss()
		switch {
		case c.peer != nil && c.peer.device == d:
			c.sever(cm.ErrDeviceRemoved, cm.ErrDeviceRemoved)
		case hidden:
			c.sever(cm.ErrDeviceRemoved, nil)
		default:
			c.sever(cm.ErrDeviceRemoved, peersSee)
		}
	}
}

// Partition cuts the device off from far, or from all others if far is nil. Connections
// across the cut fail at once with [cm.ErrUnreachable], and so do new ones until the
// fault is cleared. For a peer that falls silent instead, use Drop and Stall.
func (d *Device) Partition(far *Device) *Fault {
	d.fabric.mu.Lock()
	defer d.fabric.mu.Unlock()
	f := d.add(&Fault{kind: kind{action: partition}, far: far})
	for _, c := range d.ids.Values() {
		if c.peer != nil && d.cutOff(c.peer.device) {
			c.sever(errPartition, errPartition)
		}
	}
	return f
}

// cutOff reports whether a partition lies between the two. That counts as its hit.
func (d *Device) cutOff(far *Device) bool {
	k := kind{action: partition}
	return d != far && (d.strike(k, far) != nil || far.strike(k, d) != nil)
}
