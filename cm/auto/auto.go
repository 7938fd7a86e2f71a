// Package auto is the transport for a service whose clients and servers all use wv. It finds the best
// path to each peer, and its connections outlive that path:
//
//	endpoint.Open(auto.Driver{}, endpoint.Config{})
//
// A server listens on one TCP address. The first Connect to it sets up a link there, and each later one costs
// a frame each way. The link then moves to shared memory if the peer is on this host, and else to an RDMA
// device if both sides have one that reaches the other. When a path fails, the link goes on over the best that
// still works, and later moves back. Every transfer takes effect exactly once and in order.
//
// Both sides must use it. It needs no device or privilege, and without the build tag rdma it is pure Go.
package auto

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/rdmacm"
)

// Driver opens the transport. The zero value is ready for use.
type Driver struct {
	// Paths are those that may carry data. If none of them works, a Connect fails and says why. A link is set
	// up over TCP in any case. The default is all.
	Paths Paths
	// Directory is where a listener keeps a Unix socket, and where a client looks for that. With one that both
	// have mounted, containers in different network namespaces get shared memory. The default is none, with
	// which only peers in one network namespace do.
	Directory string
	// LinksPerPath is how many links a client has to one address on each path of the best kind. More of them
	// spread its connections over more cores. The default is 1, and the most is 64.
	LinksPerPath int
	// Cutter, if set, lets a test cut the wires of this driver's links.
	Cutter *Cutter

	// MaxConnections is how many connections a link to one of this provider's listeners may
	// carry. A further Connect fails with [cm.ErrLimit]. The default is 1,048,576.
	MaxConnections int
	// MaxLinks is how many links each listener holds. One that has been unused for a second
	// makes way for a new one. If there is none, the new client gets [cm.ErrRefused]. The
	// default is 1,024.
	MaxLinks int
	// IdleTimeout is how long a link without connections is kept. The default is 30 seconds.
	IdleTimeout time.Duration
	// PeerTimeout is how soon a link fails after its peer or every path to it has vanished. A peer
	// that is only stopped or slow is never timed out. The default is 15 seconds, and the least is 5.
	// With data outstanding, the bound holds only on Linux.
	PeerTimeout time.Duration
}

// Open implements [cm.Driver].
func (d Driver) Open(options cm.Options) (cm.Transport, error) {
	return d.open(options, system{newSocket, rdmacm.Devices, deviceDriver})
}

// system is what a test may replace.
type system struct {
	newSocket    func(*net.TCPConn) socket
	devices      func() ([]rdmacm.Device, error)
	deviceDriver func(name string, peerTimeout time.Duration) cm.Driver
}

func (d Driver) open(options cm.Options, sys system) (cm.Transport, error) {
	d.Paths = cmp.Or(d.Paths, allPaths)
	d.LinksPerPath = cmp.Or(d.LinksPerPath, 1)
	d.MaxConnections = cmp.Or(d.MaxConnections, 1<<20)
	d.MaxLinks = cmp.Or(d.MaxLinks, 1024)
	d.IdleTimeout = cmp.Or(d.IdleTimeout, 30*time.Second)
	d.PeerTimeout = cmp.Or(d.PeerTimeout, 15*time.Second)
	switch {
	case d.Paths&^allPaths != 0:
		return nil, fmt.Errorf("auto: Paths is %#x, want any of SharedMemory, RDMA and TCP", uint8(d.Paths))
	case d.LinksPerPath < 0 || d.LinksPerPath > 64:
		return nil, fmt.Errorf("auto: LinksPerPath is %d, want 1 to 64", d.LinksPerPath)
	case d.MaxConnections < 0 || d.MaxConnections > math.MaxInt32:
		return nil, fmt.Errorf("auto: MaxConnections is %d, want 1 to %d", d.MaxConnections, math.MaxInt32)
	case d.MaxLinks < 0:
		return nil, fmt.Errorf("auto: MaxLinks is %d, want a positive number", d.MaxLinks)
	case d.IdleTimeout < 0:
		return nil, fmt.Errorf("auto: IdleTimeout is %v, want a positive time", d.IdleTimeout)
	case d.PeerTimeout < 5*time.Second:
		return nil, fmt.Errorf("auto: PeerTimeout is %v, want at least 5s", d.PeerTimeout)
	}
	return link.Open(link.Config{
		Carrier:        &carrier{Driver: d, system: sys, options: options},
		Network:        "auto",
		PlainClients:   true,
		PrivateData:    508,
		MaxConnections: d.MaxConnections,
		MaxLinks:       d.MaxLinks,
		MaxLinksName:   "MaxLinks",
		MinUnused:      time.Second,
		IdleTimeout:    d.IdleTimeout,
	}, options), nil
}
