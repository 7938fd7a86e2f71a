// Package rdmacm is the transport for InfiniBand, RoCE and iWARP devices, through
// librdmacm and libibverbs. It needs Linux, cgo and the build tag rdma. Without
// them it still compiles, and Open says what is missing: it never falls back to TCP.
//
// It has been tested on the kernel's software devices, rxe and siw, and on no
// physical NIC.
package rdmacm

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/wv/wv/cm"
)

// Driver opens one device, with a protection domain of its own.
type Driver struct {
	// Device is a name from [Devices], such as "mlx5_0". It may be left empty if
	// exactly one device is usable.
	Device string
	// QueueDepth is how many receives the device holds for a connection, and it sets
	// memory aside for each. More wait their turn, which on iWARP a burst of messages
	// can outrun. The default is 500, or the device's limit if that is lower.
	QueueDepth int
}

// Open implements [cm.Driver].
func (d Driver) Open() (cm.Transport, error) {
	if d.QueueDepth < 0 {
		return nil, fmt.Errorf("rdmacm: QueueDepth is %d, want a positive number, or 0 for the default", d.QueueDepth)
	}
	t, err := open(d)
	if err != nil {
		return nil, fmt.Errorf("rdmacm: %w", err)
	}
	return t, nil
}

// Device describes an RDMA device.
type Device struct {
	Name string
	// Kind is "InfiniBand", "RoCE" or "iWARP".
	Kind string
	// Addrs are the IP addresses that it owns, apart from link-local ones.
	Addrs []netip.Addr
	// Err says why it is not usable, or is nil.
	Err error
}

// Devices lists this machine's RDMA devices by name. If it can find none, the error
// says why.
func Devices() ([]Device, error) {
	all, err := devices("")
	if err != nil {
		return nil, fmt.Errorf("rdmacm: %w", err)
	}
	return all, nil
}

// Lookup returns the device that Open would use.
func (d Driver) Lookup() (Device, error) {
	device, err := lookup(d.Device)
	if err != nil {
		return Device{}, fmt.Errorf("rdmacm: %w", err)
	}
	return device, nil
}

func lookup(name string) (Device, error) {
	all, err := devices(name)
	if err != nil {
		return Device{}, err
	}
	return choose(all, name)
}

// choose returns the device of that name, or with no name the only usable one.
func choose(all []Device, name string) (Device, error) {
	var names, usable []string
	var reasons []error
	for _, d := range all {
		names = append(names, d.Name)
		if d.Err == nil {
			usable = append(usable, d.Name)
		} else {
			reasons = append(reasons, d.unusable())
		}
	}
	if name == "" && len(usable) == 0 {
		return Device{}, errors.Join(reasons...)
	}
	if name == "" && len(usable) > 1 {
		return Device{}, fmt.Errorf("several devices are usable: name one of %s", strings.Join(usable, ", "))
	}
	i := slices.Index(names, cmp.Or(name, strings.Join(usable, "")))
	if i < 0 {
		return Device{}, fmt.Errorf("no device is named %q: this machine has %s", name, strings.Join(names, ", "))
	}
	if all[i].Err != nil {
		return Device{}, all[i].unusable()
	}
	return all[i], nil
}

func (d Device) unusable() error { return fmt.Errorf("%s is not usable: %w", d.Name, d.Err) }
