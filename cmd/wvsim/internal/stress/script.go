package stress

import (
	"math/rand/v2"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/child"
)

// remotePlan is what a round with a peer process attempts: one connection, on which one side
// sends and the other receives.
type remotePlan struct {
	local, peer script
	signals     signals
}

// signals is what is done to the peer's process.
type signals struct {
	after time.Duration // since the start of the traffic; 0 comes before this process's part in it
	stop  time.Duration // how long it is stopped, if at all
	kill  bool          // after the stop, instead of continuing it
}

// script is what one side does. The peer process gets both as JSON.
type script struct {
	Name    string
	Token   []byte // its private data, so that a stranger's request is known
	Address string // at which it may listen
	Listens bool
	Sync    bool
	// CutSeed is that of its cuts, or 0. Only a side that listens has any, since it must stop them before its ending.
	CutSeed uint64

	// Out is what it sends.
	Out stream
	// Gap is the pause after each Send, and SendFor bounds the wait for their completions. Those
	// that are pending after that are left to the ending.
	Gap, SendFor time.Duration

	// Batches has each message and its Writes go as one batch.
	Batches bool

	// Posted is how many receives it keeps posted, which may be none. With Pooled they are
	// the buffers of a receive pool.
	Posted int
	Pooled bool
	// Pace is the pause after each receive, for the first SlowFor.
	Pace, SlowFor time.Duration

	// Stay is how long it waits for the connection's end, before it makes its own ending.
	Stay   time.Duration
	Ending exit
	// Deadline is for the endings that have one.
	Deadline time.Duration
}

// stream is a series of messages. Each is the notice of the Writes before it.
type stream struct {
	Messages, Size    int
	Writes, WriteSize int // for each message
}

// plan returns the part of the script that any end can have, as yet without the transfers.
func (s script) plan() *plan {
	return &plan{
		greeting: s.Token, memory: []byte{0}, access: cm.RemoteWrite,
		pooled: s.Pooled, pace: s.Pace, slowFor: s.SlowFor,
	}
}

// addTransfers gives each message and Write other bytes.
func (s script) addTransfers(own, peer *plan) {
	add := func(kind cm.OpKind, size int) {
		own.add(peer, transfer{kind: kind, data: noise()[1+len(own.transfers):][:size], batched: s.Batches})
	}
	for range s.Out.Messages {
		for range s.Out.Writes {
			add(cm.OpWrite, s.Out.WriteSize)
		}
		add(cm.OpSend, s.Out.Size)
	}
}

// exit is how a side ends its connection and its provider.
type exit uint8

const (
	freeAndShutdown exit = iota
	disconnectFlushAndClose
	flushAndClose
	justClose
	shutdownByDeadline
	freeAndShutdownByDeadline
)

const (
	// forever outlasts any round that does not hang.
	forever = time.Hour
	// longPause is more than Close waits without progress, and far less than Shutdown does.
	longPause = 6500 * time.Millisecond
)

// patient reports whether the ending waits for a peer that pauses for that long.
func (s *script) patient(pause time.Duration) bool {
	return s.Ending <= flushAndClose || s.Ending == justClose && pause < longPause
}

// planner makes a remotePlan for a transport.
type planner func(*rand.Rand, cm.Limits) remotePlan

// planShort takes some tens of milliseconds.
func planShort(rng *rand.Rand, limits cm.Limits) remotePlan {
	moment := func() time.Duration { return time.Duration(1 + rng.Int64N(int64(30*time.Millisecond))) }
	sender := script{
		Out: pick(rng,
			stream{},
			stream{Messages: 1 + rng.IntN(8), Size: 64},
			stream{Messages: 1 + rng.IntN(200), Size: rng.IntN(4 << 10), Writes: rng.IntN(3), WriteSize: 512},
			stream{Messages: 1500, Size: 16},      // more messages than a receiver holds
			stream{Messages: 200, Size: 64 << 10}, // more bytes than a socket or ring holds
			stream{Messages: 1, Size: 16, Writes: 3*limits.QueueDepth + 1, WriteSize: 1 << 10},
		),
		SendFor:  pick(rng, forever, forever, moment()),
		Stay:     pick(rng, 0, 0, moment()),
		Ending:   pick(rng, freeAndShutdown, disconnectFlushAndClose, flushAndClose, justClose, shutdownByDeadline, freeAndShutdownByDeadline),
		Deadline: moment(),
	}
	if sender.Out.Messages <= 8 {
		sender.Gap = moment() / 4
	}
	receiver := script{
		Pace:    moment() / 8,
		SlowFor: pick(rng, 0, 2*moment()),
		Stay:    pick(rng, forever, forever, forever, moment()),
		Ending:  pick(rng, freeAndShutdown, disconnectFlushAndClose, justClose),
	}
	s := signals{after: pick(rng, 0, moment()/8, moment()), stop: pick(rng, 0, moment()), kill: rng.IntN(2) == 0}
	if !child.CanPause {
		s.stop = 0
	}
	if s.kill && rng.IntN(2) == 0 {
		sender.Stay = forever
	}
	pair(rng, limits, &sender, &receiver)
	if rng.IntN(2) == 0 {
		return remotePlan{sender, receiver, s}
	}
	return remotePlan{receiver, sender, s}
}

// planLong has the sender end while the receiver is slow, pauses or is stopped for seconds.
func planLong(rng *rand.Rand, limits cm.Limits) remotePlan {
	sender := script{
		Out:     stream{Messages: 2500, Size: pick(rng, 1<<10, 4<<10)},
		SendFor: 200 * time.Millisecond,
		Ending:  pick(rng, freeAndShutdown, freeAndShutdown, disconnectFlushAndClose, disconnectFlushAndClose, justClose),
	}
	receiver := script{Stay: forever}
	stopped := signals{stop: longPause, kill: rng.IntN(2) == 0}
	if rng.IntN(2) == 0 && child.CanPause {
		pair(rng, limits, &sender, &receiver)
		return remotePlan{sender, receiver, stopped}
	}
	receiver.Pace, receiver.SlowFor = pick(rng, 25*time.Millisecond, longPause), longPause
	pair(rng, limits, &sender, &receiver)
	if rng.IntN(2) == 0 {
		return remotePlan{local: sender, peer: receiver}
	}
	return remotePlan{local: receiver, peer: sender}
}

// pair fits two scripts to each other and to the transport. Some receivers send meanwhile,
// and some of their peers never receive that.
func pair(rng *rand.Rand, limits cm.Limits, sender, receiver *script) {
	if rng.IntN(3) == 0 {
		receiver.Out = stream{Messages: 1000, Size: 32}
		receiver.Gap = max(time.Millisecond, receiver.SlowFor/1000)
	}
	sender.Posted, receiver.Posted = pick(rng, 0, 4), pick(rng, 1, 4, 64)
	if !limits.EarlyMessages {
		sender.Out.Messages = min(sender.Out.Messages, limits.QueueDepth)
		receiver.Out.Messages = min(receiver.Out.Messages, limits.QueueDepth)
		sender.Posted, receiver.Posted = receiver.Out.Messages, sender.Out.Messages
	}
	sender.Listens = rng.IntN(2) == 0
	receiver.Listens = !sender.Listens
	for _, s := range [...]*script{sender, receiver} {
		s.Sync, s.Batches = rng.IntN(2) == 0, rng.IntN(2) == 0
		s.Pooled = rng.IntN(2) == 0 && s.Posted > 0 && limits.RecvPools
	}
}
