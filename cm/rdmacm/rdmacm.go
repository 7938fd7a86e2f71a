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
	"time"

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
	// TOS is the IP header's traffic class for this side's packets: four times the DSCP, by which
	// switches pick a lossless queue. On InfiniBand it is the QoS class of the path. The default
	// is the system's on a client, and on RoCE the client's on a server.
	TOS int
	// AckTimeout is how long an InfiniBand or RoCE device waits before it repeats a packet, which
	// it does six times. It is rounded up to 4.096 µs times a power of two. A shorter one mends a
	// loss sooner, and gives up sooner in an outage. It ranges from 1 ms to about a twelfth of
	// PeerTimeout. The default is 1.07 seconds, or that limit if it is lower.
	AckTimeout time.Duration
	// PeerTimeout is how soon a connection, idle or busy, fails with [cm.ErrUnreachable] after its
	// peer or the path to it has vanished. A peer that is only slow to receive is never timed
	// out. The default is 15 seconds, and the least is 5. A NIC may stretch its retries
	// beyond that: see docs/reference/rdmacm.md.
	PeerTimeout time.Duration
	// AlwaysOfferMailbox is for an iWARP server whose clients all use this package. It lets the two
	// ends confirm delivery on Intel's and Alibaba's NICs, which don't show a server that its client
	// asks for that. Any other client would find 20 more bytes in the reply's private data.
	AlwaysOfferMailbox bool
}

// Open implements [cm.Driver].
func (d Driver) Open(options cm.Options) (cm.Transport, error) {
	s, err := d.settings()
	if err != nil {
		return nil, fmt.Errorf("rdmacm: %w", err)
	}
	t, err := open(d, s, options)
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
	// Addrs are the IP addresses that it owns. Link-local IPv6 is listed only if it has no other.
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
		i = slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
	}
	if i < 0 {
		return Device{}, fmt.Errorf("no device is named %q: this machine has %s", name, strings.Join(names, ", "))
	}
	if all[i].Err != nil {
		return Device{}, all[i].unusable()
	}
	return all[i], nil
}

func (d Device) unusable() error { return fmt.Errorf("%s is not usable: %w", d.Name, d.Err) }
