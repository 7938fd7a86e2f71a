// Package iwarp is standard iWARP over ordinary TCP, in pure Go. It needs no NIC,
// kernel module or privilege, and talks to other iWARP stacks such as Linux's siw.
//
// It implements MPA revisions 1 and 2 without markers (RFC 5044, RFC 6581), DDP
// (RFC 5041) and RDMAP (RFC 5040). Like all RDMA, it neither encrypts nor
// authenticates.
package iwarp

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/linger"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
)

// Driver opens the transport. The zero value is ready for use.
type Driver struct {
	// NoCRC stops this side from asking for CRC32c. It is still used if the peer asks.
	NoCRC bool
	// Revision is the MPA revision of outgoing requests: 1, or the default of 2. If a
	// peer answers revision 2 by closing, as old stacks and Intel's NICs do, revision 1 is tried next.
	// Incoming requests may have either.
	Revision int
	// RequestTimeout is how long a listener waits for a client's MPA Request, and then
	// for its first message if it asks for peer-to-peer mode. The default is 5 seconds.
	RequestTimeout time.Duration
	// PeerTimeout is how soon a connection fails after its peer or the path to it has
	// vanished. A peer that is only slow to receive is never timed out. The default is
	// 15 seconds, and the least is 5. Below the default, messages that nobody receives
	// can delay the news of the end by half a second more.
	//
	// With data outstanding, the bound holds only on Linux. Before Linux 6.15, a peer
	// that vanishes while it pushes back can go unnoticed for 2 minutes more.
	PeerTimeout time.Duration
	// PortMapper has the transport speak the protocol of Linux's iwpmd, on UDP port 3935. A Connect
	// then first asks the server's host for the listener's real port, which a NIC's is not, and waits
	// up to a second for the answer. Listeners are made known to the clients that ask, which would
	// otherwise wait 10 seconds for each connection.
	PortMapper bool
	// ListenConfig, if set, lets listeners share their address with another process, for a restart.
	ListenConfig *ListenConfig
}

// Open implements [cm.Driver].
func (d Driver) Open(options cm.Options) (cm.Transport, error) {
	d.Revision = cmp.Or(d.Revision, 2)
	d.RequestTimeout = cmp.Or(d.RequestTimeout, 5*time.Second)
	d.PeerTimeout = cmp.Or(d.PeerTimeout, 15*time.Second)
	d.ListenConfig = cmp.Or(d.ListenConfig, new(ListenConfig))
	switch {
	case d.Revision != 1 && d.Revision != 2:
		return nil, fmt.Errorf("iwarp: Revision is %d, want 1 or 2", d.Revision)
	case d.RequestTimeout < 0:
		return nil, fmt.Errorf("iwarp: RequestTimeout is %v, want a positive time", d.RequestTimeout)
	case d.PeerTimeout < 5*time.Second:
		return nil, fmt.Errorf("iwarp: PeerTimeout is %v, want at least 5s", d.PeerTimeout)
	}
	return &transport{
		Driver:         d,
		Set:            linger.Set{Limit: options.MaxLingering},
		accounts:       accounts{budget: options.Budget},
		connectTimeout: options.ConnectTimeout,
	}, nil
}

type transport struct {
	Driver
	soft.Domain
	soft.Pools
	conns sync.WaitGroup // one goroutine for each socket, which may outlive its id
	linger.Set
	accounts       accounts
	connectTimeout time.Duration
}

func (t *transport) Limits() cm.Limits {
	return soft.Limits(cm.Limits{
		Network:        "iwarp",
		ConnectData:    mpa.MaxData,
		AcceptData:     mpa.MaxData,
		RejectData:     mpa.MaxData,
		EarlyMessages:  true,
		CompletesEarly: true,
		PostsAll:       true,
	})
}

func (t *transport) NewID(sink cm.Sink) (cm.ID, error) { return t.newConn(sink), nil }

func (t *transport) Links() cm.Links { return cm.Links{} }

func (t *transport) Close(ctx context.Context) error {
	stop := context.AfterFunc(ctx, t.Hurry)
	defer stop()
	t.Set.Close()
	t.conns.Wait()
	return nil
}
