package auto

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/cmwire"
	"github.com/wv/wv/cm/rdmacm"
)

// deviceDriver gives up on a silent path early enough to leave time for another.
func deviceDriver(name string, peerTimeout time.Duration) cm.Driver {
	return rdmacm.Driver{Device: name, PeerTimeout: max(peerTimeout/3*2, 5*time.Second)}
}

// usableDevices fails unless there is at least one.
func (c *carrier) usableDevices() ([]rdmacm.Device, error) {
	devices, err := c.devices()
	for _, d := range devices {
		if d.Err != nil && err == nil {
			err = fmt.Errorf("%s: %w", d.Name, d.Err)
		}
	}
	devices = slices.DeleteFunc(devices, func(d rdmacm.Device) bool { return d.Err != nil })
	if len(devices) > 0 {
		return devices, nil
	}
	return nil, cmp.Or(err, errors.New("there is no device"))
}

// openDevices are a carrier's RDMA devices, each of which is opened when it is first needed.
type openDevices struct {
	mu      sync.Mutex
	byName  map[string]*cmwire.Carrier
	removed []*cmwire.Carrier // which may still have wires
}

// device may be slow.
func (c *carrier) device(name string) (*cmwire.Carrier, error) {
	o := &c.open
	o.mu.Lock()
	defer o.mu.Unlock()
	if d := o.byName[name]; d != nil {
		return d, nil
	}
	d, err := cmwire.Open(c.deviceDriver(name, c.PeerTimeout), c.options)
	if err != nil {
		return nil, err
	}
	if o.byName == nil {
		o.byName = make(map[string]*cmwire.Carrier)
	}
	o.byName[name] = d
	return d, nil
}

// check has the device opened afresh if err says that it has been removed, since another may come under its name.
func (o *openDevices) check(name string, d *cmwire.Carrier, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if errors.Is(err, cm.ErrDeviceRemoved) && o.byName[name] == d {
		delete(o.byName, name)
		o.removed = append(o.removed, d)
	}
}

func (o *openDevices) close() (err error) {
	for _, d := range slices.AppendSeq(o.removed, maps.Values(o.byName)) {
		err = errors.Join(err, d.Close())
	}
	return err
}
