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
// With [Driver.TLS], one handshake authenticates all the connections of a link, and nothing leaves the host in clear.
//
// Both sides must use it. It needs no device or privilege, and without the build tag rdma it is pure Go.
package auto

import (
	"cmp"
	"crypto/tls"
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
	// TLS, if set, authenticates each link's peer with TLS 1.3, and encrypts every path but shared memory. It serves
	// both roles, and means what it does in net/http: a listener needs a certificate, ClientAuth says whether
	// clients do, and ServerName defaults to the host that is dialled. NextProtos is ignored, and no session
	// is resumed. Both sides must have it, or neither. Open takes a copy, so use its callbacks for certificates that change.
	TLS *tls.Config
	// MaxLinkAge is for how long after its TLS handshake a link takes new connections, unless the peer's certificate
	// expires first. Those that are established stay. The default is an hour, and the least is a second.
	MaxLinkAge time.Duration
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
	d.MaxLinkAge = cmp.Or(d.MaxLinkAge, time.Hour)
	d.TLS = d.TLS.Clone()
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
	case d.MaxLinkAge < time.Second:
		return nil, fmt.Errorf("auto: MaxLinkAge is %v, want at least 1s", d.MaxLinkAge)
	case d.TLS != nil && d.TLS.MaxVersion != 0 && d.TLS.MaxVersion < tls.VersionTLS13:
		return nil, fmt.Errorf("auto: TLS.MaxVersion is %s, and links need TLS 1.3", tls.VersionName(d.TLS.MaxVersion))
	}
	return link.Open(link.Config{
		Carrier:        &carrier{Driver: d, system: sys, options: options, turns: newTurns()},
		Network:        "auto",
		PlainClients:   d.TLS == nil,
		PrivateData:    508,
		MaxConnections: d.MaxConnections,
		MaxLinks:       d.MaxLinks,
		MaxLinksName:   "MaxLinks",
		MinUnused:      time.Second,
		IdleTimeout:    d.IdleTimeout,
	}, options), nil
}
