// Package auto is the transport for a service whose clients and servers all use wv. It carries many
// connections on one link over plain TCP, so the first Connect to an address makes a socket, and each
// later one costs a frame each way:
//
//	endpoint.Open(auto.Driver{}, endpoint.Config{})
//
// Both sides must use it. It is pure Go, and needs no device or privilege.
package auto

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
)

// Driver opens the transport. The zero value is ready for use.
type Driver struct {
	// MaxConnections is how many connections a link to one of this provider's listeners may
	// carry. A further Connect fails with [cm.ErrLimit]. The default is 1,048,576.
	MaxConnections int
	// MaxLinks is how many links each listener holds. One that has been unused for a second
	// makes way for a new one. If there is none, the new client gets [cm.ErrRefused]. The
	// default is 1,024.
	MaxLinks int
	// IdleTimeout is how long a link without connections is kept. The default is 30 seconds.
	IdleTimeout time.Duration
	// PeerTimeout is how soon a link fails after its peer or the path to it has vanished. A peer
	// that is only stopped or slow is never timed out. The default is 15 seconds, and the least is 5.
	// With data outstanding, the bound holds only on Linux.
	PeerTimeout time.Duration
}

// Open implements [cm.Driver].
func (d Driver) Open(options cm.Options) (cm.Transport, error) { return d.open(options, newSocket) }

func (d Driver) open(options cm.Options, newSocket func(*net.TCPConn) socket) (cm.Transport, error) {
	d.MaxConnections = cmp.Or(d.MaxConnections, 1<<20)
	d.MaxLinks = cmp.Or(d.MaxLinks, 1024)
	d.IdleTimeout = cmp.Or(d.IdleTimeout, 30*time.Second)
	d.PeerTimeout = cmp.Or(d.PeerTimeout, 15*time.Second)
	switch {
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
		Carrier:        &carrier{peerTimeout: d.PeerTimeout, newSocket: newSocket},
		Network:        "auto",
		PrivateData:    508,
		MaxConnections: d.MaxConnections,
		MaxLinks:       d.MaxLinks,
		MaxLinksName:   "MaxLinks",
		MinUnused:      time.Second,
		IdleTimeout:    d.IdleTimeout,
	}, options), nil
}
