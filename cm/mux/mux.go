// Package mux carries many connections on one connection of another transport, which is
// called a link. The first Connect to an address sets the link up. Each later one costs a
// message each way, and no socket or queue pair:
//
//	endpoint.Open(mux.Driver{Over: iwarp.Driver{}}, endpoint.Config{})
//
// Both sides must use it. Whatever is under the link, a connection has exact private data,
// early messages, fair receive pools and an orderly end that differs from a crash. The price
// is a copy on each side, also for Reads and Writes, which the peer's processor serves. Over a
// device, a transfer of 256 KiB or more between regions is spared that copy.
package mux

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/cmwire"
	"github.com/wv/wv/cm/internal/link"
)

// Driver opens the transport. Only Over must be set.
type Driver struct {
	// Over is the transport that carries the links.
	Over cm.Driver
	// MaxConnections is how many connections a link to one of this provider's listeners may
	// carry. A further Connect fails with [cm.ErrLimit]. The default is 1,048,576.
	MaxConnections int
	// MaxLinks is how many links each listener holds. One that has been unused for a second
	// makes way for a new one. If there is none, the new client gets [cm.ErrRefused]. The
	// default is 1,024.
	MaxLinks int
	// MaxEarlyBytes bounds a link's memory for messages that wait for a receive, beyond the
	// 64 KiB for each of its connections. At the bound senders are pushed back, and nothing fails.
	// By default only the provider's budget applies, of which one link gets at most half.
	MaxEarlyBytes int64
	// IdleTimeout is how long a link without connections is kept. The default is 30 seconds.
	IdleTimeout time.Duration
}

// Open implements [cm.Driver].
func (d Driver) Open(options cm.Options) (cm.Transport, error) {
	d.MaxConnections = cmp.Or(d.MaxConnections, 1<<20)
	d.MaxLinks = cmp.Or(d.MaxLinks, 1024)
	d.IdleTimeout = cmp.Or(d.IdleTimeout, 30*time.Second)
	switch {
	case d.Over == nil:
		return nil, errors.New("mux: Over is nil, want the driver that carries the links, such as iwarp.Driver{}")
	case d.MaxConnections < 0 || d.MaxConnections > math.MaxInt32:
		return nil, fmt.Errorf("mux: MaxConnections is %d, want 1 to %d", d.MaxConnections, math.MaxInt32)
	case d.MaxLinks < 0:
		return nil, fmt.Errorf("mux: MaxLinks is %d, want a positive number", d.MaxLinks)
	case d.MaxEarlyBytes < 0:
		return nil, fmt.Errorf("mux: MaxEarlyBytes is %d, want a positive number", d.MaxEarlyBytes)
	case d.IdleTimeout < 0:
		return nil, fmt.Errorf("mux: IdleTimeout is %v, want a positive time", d.IdleTimeout)
	}
	carrier, err := cmwire.Open(d.Over, options)
	if err != nil {
		return nil, fmt.Errorf("mux: %w", err)
	}
	limits := carrier.Limits()
	return link.Open(link.Config{
		Carrier:               carrier,
		Network:               "mux+" + limits.Network,
		CloseAwaitsHandshakes: limits.CloseAwaitsHandshakes,
		PrivateData:           508,
		MaxConnections:        d.MaxConnections,
		MaxLinks:              d.MaxLinks,
		MaxLinksName:          "MaxLinks",
		MinUnused:             time.Second,
		IdleTimeout:           d.IdleTimeout,
		MaxEarlyBytes:         d.MaxEarlyBytes,
	}, options), nil
}
