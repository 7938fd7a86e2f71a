package soft

import (
	"net"
	"time"

	"github.com/wv/wv/cm"
)

// epoch is what times are offsets from, since those are small and cheap to read.
var epoch = time.Now()

// Flow returns what the queue pair knows of a [cm.Flow]. The link adds who is pushing back.
func (q *QP) Flow() (f cm.Flow) {
	f.OverBudget = !q.closed && q.Account.Room() <= 0
	if q.traffic == nil {
		return f
	}
	f.Unreceived, f.UnreceivedBytes = q.early.messages.Len(), q.Held()
	if !q.early.isEmpty() || q.inflow.full {
		f.Behind = time.Since(epoch) - q.behindSince
	}
	return f
}

// fallBehind starts the time of [cm.Flow.Behind].
func (q *QP) fallBehind() { q.behindSince = time.Since(epoch) }

// Drop tells sink, unless it is nil, of a client that was turned away.
func Drop(sink cm.ListenSink, remote net.Addr, cause error) {
	if sink != nil {
		sink.Dropped(remote, cause)
	}
}
