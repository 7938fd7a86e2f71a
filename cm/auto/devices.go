package auto

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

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

// openDevices are a carrier's RDMA devices. Each is opened when it is first needed, and again after it
// has failed, since another may have come under its name.
type openDevices struct {
	keepers errgroup.Group

	mu     sync.Mutex
	byName map[string]*cmwire.Carrier
	kept   context.Context
	stop   context.CancelFunc // ends kept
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
		o.kept, o.stop = context.WithCancel(context.Background())
	}
	o.byName[name] = d
	o.keepers.Go(func() error { return d.Keep(o.kept, func() { o.forget(name) }) })
	return d, nil
}

func (o *openDevices) forget(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.byName, name)
}

func (o *openDevices) close() error {
	if o.stop != nil {
		o.stop()
	}
	return o.keepers.Wait()
}
