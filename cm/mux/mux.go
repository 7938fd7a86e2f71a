// Package mux carries many connections on one connection of another transport, which is
// called a link. The first Connect to an address sets the link up. Each later one costs a
// message each way, and no socket or queue pair:
//
//	endpoint.Open(mux.Driver{Over: iwarp.Driver{}}, endpoint.Config{})
//
// Both sides must use it. Whatever is under the link, a connection has exact private data,
// early messages, fair receive pools and an orderly end that differs from a crash. The price
// is a copy on each side, also for Reads and Writes, which the peer's processor serves.
package mux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/wv/wv/cm"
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
	// 64 KiB that each connection may always hold. A connection that needs more takes 512 KiB
	// of it until it is freed, or 1,280 KiB for a fast stream. When none is left, senders are
	// pushed back sooner, and nothing fails. The default is 1 GiB.
	MaxEarlyBytes int64
	// IdleTimeout is how long a link without connections is kept. The default is 30 seconds.
	IdleTimeout time.Duration
}

// Open implements [cm.Driver].
func (d Driver) Open(options cm.Options) (cm.Transport, error) {
	d.MaxConnections = cmp.Or(d.MaxConnections, 1<<20)
	d.MaxLinks = cmp.Or(d.MaxLinks, 1024)
	d.MaxEarlyBytes = cmp.Or(d.MaxEarlyBytes, 1<<30)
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
	over, err := d.Over.Open(options)
	if err != nil {
		return nil, err
	}
	if l := over.Limits(); l.QueueDepth < depth || l.MaxMessage < messageSize {
		err := fmt.Errorf("mux: %w: a link needs a queue depth of %d and messages of %d bytes, and %s has %d and %d",
			cm.ErrLimit, depth, messageSize, l.Network, l.QueueDepth, l.MaxMessage)
		return nil, errors.Join(err, over.Close(context.Background()))
	}
	return newTransport(d, over, options), nil
}
