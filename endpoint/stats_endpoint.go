package endpoint

import (
	"crypto/tls"
	"net"
	"strconv"
	"time"

	"github.com/wv/wv/cm"
)

// ConnStats is one endpoint's figures. They are read one after the other, so on a busy
// connection they may be of slightly different moments.
type ConnStats struct {
	// ID numbers the provider's endpoints from 1. The log and [Failure] have it too.
	ID    uint64
	State State
	// Local and Remote are nil while there is none. Until a Connect has succeeded, Remote is the
	// address that it was given.
	Local, Remote net.Addr
	// Err is why the connection or handshake has ended, unless that was in order.
	Err error
	// Done is the transfers that have succeeded.
	Done    Traffic
	Pending Pending
	// Oldest is the age of the oldest pending Connect, Accept, Flush or transfer, and OldestOp
	// names it as its error would. Receives don't count, since an idle connection has them too.
	Oldest   time.Duration
	OldestOp string
	// Flow is zero on a transport that holds no early messages. There a message that finds no
	// receive waits at its sender ([cm.Limits.SendAwaitsReceive]), or ends the connection.
	cm.Flow
	// Pooled is true if the endpoint receives from a pool.
	Pooled bool
	// Grants is the number of those that have not ended.
	Grants int
	// Lingering is true if the connection has ended, and its completed transfers are still being
	// delivered.
	Lingering bool
	// Stuck is what the figures above amount to.
	Stuck Stuck
}

// StuckAfter is how long an endpoint waits before it counts as stuck.
const StuckAfter = time.Second

// Stuck says what an endpoint has been waiting for since at least [StuckAfter]. Where several
// reasons apply, it is the first. Nothing is ended because of it.
type Stuck uint8

const (
	// NotStuck is the zero value.
	NotStuck Stuck = iota
	// ReadsHeldUp means that the answer to a Read, atomic or Flush waits behind messages that this
	// side has not received.
	ReadsHeldUp
	// NoPoolBuffer means that messages wait because the pool is empty, or the endpoint holds its share.
	NoPoolBuffer
	// NotReceiving means that messages wait for a Recv, or a stream for a Read.
	NotReceiving
	// PeerNotReceiving means that the peer is pushing back: it has stopped, or posts no receives.
	PeerNotReceiving
	// NoAnswer means that a request is pending for no reason that this side can see.
	NoAnswer
)

var stuckNames = [...]string{"", "reads_held_up", "no_pool_buffer", "not_receiving", "peer_not_receiving", "no_answer"}

// String returns a name such as "no_answer", or nothing for NotStuck.
func (s Stuck) String() string {
	if int(s) >= len(stuckNames) {
		return "stuck " + strconv.Itoa(int(s))
	}
	return stuckNames[s]
}

// Stats returns the endpoint's current figures. It also works after Free.
func (ep *Endpoint) Stats() ConnStats { return ep.stats(true) }

// stats spares a scrape the walk through a long send queue: unless wantPending is set, Pending has
// only what diagnose needs.
func (ep *Endpoint) stats(wantPending bool) (s ConnStats) {
	d := ep.data.Load()
	s.Done, s.Flow, s.Pooled = d.traffic(), ep.flow(), d.pool() != nil
	d.pending(&s, wantPending || s.PushingBack)

	ep.mu.Lock()
	defer ep.mu.Unlock()
	s.ID = ep.serial
	s.State, s.Local, s.Remote, s.Err = ep.state.public(), ep.peer.local, ep.peer.name(), ep.end.cause
	s.Lingering = ep.end.delivery == unconfirmed && ep.state != Connected
	if d != nil {
		s.Grants = len(d.grants)
	}
	if ep.handshake.pending() {
		s.Oldest, s.OldestOp = ep.provider.now()-ep.handshake.called, ep.handshake.op
	}
	if ep.state == Disconnected {
		ep.pendingAfterEnd(&s)
	}
	s.Stuck = s.diagnose()
	return s
}

// TLS returns the result of the handshake that has authenticated the peer, whose verified certificates are in
// VerifiedChains. A server has it before it accepts, and a client once its Connect has succeeded. It is nil
// without TLS, and after Free. Other endpoints share it, so it must not be changed.
func (ep *Endpoint) TLS() *tls.ConnectionState { return ep.flow().TLS }

// flow asks the transport. The caller holds no lock.
func (ep *Endpoint) flow() (f cm.Flow) {
	if !ep.hasID.Load() {
		return f
	}
	if open := ep.gate.Enter(); open {
		defer ep.gate.Leave()
		f = ep.id.Flow()
	}
	return f
}

func (s *ConnStats) diagnose() Stuck {
	overdue := s.Oldest >= StuckAfter
	behind := s.Behind >= StuckAfter && (s.Unreceived > 0 || s.PushingBack)
	fetching := s.Pending.Reads.Transfers+s.Pending.Atomics.Transfers > 0 || s.Pending.Flushes > 0
	switch {
	case overdue && fetching && s.PushingBack:
		return ReadsHeldUp
	case behind && s.Pooled:
		return NoPoolBuffer
	case behind:
		return NotReceiving
	case overdue && s.PeerPushingBack:
		return PeerNotReceiving
	case overdue:
		return NoAnswer
	}
	return NotStuck
}
