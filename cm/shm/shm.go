// Package shm connects processes on one Linux host through shared memory. It needs
// no device or privilege, and leaves nothing in the file system.
//
// Addresses are host:port strings whose host is this machine. The ports are shm's
// own, apart from TCP's, and each network namespace has its set.
//
// The first connection to an address sets up a link: one Unix socket and one shared
// segment. Each further connection costs a frame each way, and needs no descriptor
// or mapping of its own. By default, both ends must run as the same user.
package shm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/wv/wv/cm"
)

// Driver opens the transport. The zero value is ready for use. On systems other than
// Linux, Open fails with an error that matches [errors.ErrUnsupported].
type Driver struct {
	// AllowUsers lists the user ids that a peer may have besides this process's
	// effective one. Each side checks the other, so both must allow it. Root is not
	// special. Inside a user namespace, 65534 stands for every unmapped user, so it is
	// accepted only if it is listed.
	AllowUsers []int
	// MaxConnections is how many connections one client may have to one of this
	// provider's listeners. A further Connect fails with [cm.ErrLimit]. The default is
	// 65,536, and the most is 1,048,576.
	MaxConnections int
	// MaxClients is how many links each listener holds; a provider needs one for each
	// address that it connects to. A link without connections makes way for a new one,
	// but has 3 seconds for its first request. If there is none, the new client gets
	// [cm.ErrRefused]. The default is 1,024.
	MaxClients int
	// IdleTimeout is how long a link without connections is kept. Of the two sides' settings the
	// shorter applies. The default is 30 seconds. A new link has at least 3 seconds for its first request.
	IdleTimeout time.Duration
	// NoSpin stops waiters and busy links from polling for some microseconds before they sleep.
	// That saves processor time, and costs latency.
	NoSpin bool
}

const maxConnections = 1 << 20

// Open implements [cm.Driver].
func (d Driver) Open(options cm.Options) (cm.Transport, error) {
	d.AllowUsers = slices.Clone(d.AllowUsers)
	d.MaxConnections = cmp.Or(d.MaxConnections, 1<<16)
	d.MaxClients = cmp.Or(d.MaxClients, 1024)
	d.IdleTimeout = cmp.Or(d.IdleTimeout, 30*time.Second)
	switch {
	case d.MaxConnections < 0 || d.MaxConnections > maxConnections:
		return nil, fmt.Errorf("shm: MaxConnections is %d, want 1 to %d", d.MaxConnections, maxConnections)
	case d.MaxClients < 0:
		return nil, fmt.Errorf("shm: MaxClients is %d, want a positive number", d.MaxClients)
	case d.IdleTimeout < 0:
		return nil, fmt.Errorf("shm: IdleTimeout is %v, want a positive time", d.IdleTimeout)
	}
	return open(d, options)
}
