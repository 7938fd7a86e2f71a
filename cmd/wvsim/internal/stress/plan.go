package stress

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/wv/wv/cm"
)

// plan is what one end of a connection will attempt.
type plan struct {
	greeting  []byte // its private data
	rejects   bool
	transfers []transfer
	// memory is what its region holds at first: the bytes that the peer reads, and
	// zeros where the peer writes.
	memory []byte
	access cm.Access
	// receivesLate posts the receives after the other transfers, not before the handshake.
	receivesLate bool
	pooled       bool // it takes its messages from a pool, if the transport has them
	usesPort     bool
	grants       bool // the peer gets a grant in place of the region's key, where it can
	// For slowFor from its first message on, it pauses for pace after each.
	slowFor, pace time.Duration
	mishap        mishap
	ending        ending
}

// transfer is a Send, Write, Read, atomic or Flush.
type transfer struct {
	kind       cm.OpKind
	data       []byte
	offset     int  // in the peer's memory
	registered bool // its buffer is a region, which is closed while it is under way
	awaited    bool // the next waits for it
	batched    bool // it is in a batch, with those next to it that are too

	immediate, invalidates bool   // for a Send
	key                    uint32 // that it invalidates, which the peer sets before the handshake; 0 if that failed
}

// mishap is an untimely call.
type mishap struct {
	call  call
	after int // how many of the end's steps come first
	from  caller
}

type call uint8

const (
	nothing call = iota
	cancelRequest
	disconnect
	free
	closeRegion
	closeListener
	closePool
	closeProvider
	shutdown
)

type caller uint8

const (
	itself caller = iota
	callback
	goroutine
)

type ending uint8

const (
	justFree ending = iota
	disconnectFirst
	disconnectAndFlush
	awaitPeer
)

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

const maxSize = 600 << 10 // more than a software transport holds before it pushes back

// largeSize is from where on a link has its device move the bytes, if both buffers are regions.
const largeSize = 256 << 10

// noise is where all data comes from. A wrong offset or a mix-up gives other bytes.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 2*maxSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
})

func randomData(rng *rand.Rand, most int) []byte {
	return noise()[1+rng.IntN(maxSize-1):][:rng.IntN(most+1)]
}

// poison overwrites a buffer that is the caller's again. The race detector, or the
// peer, then sees a late read, and poisoned sees a late write.
func poison(b []byte) {
	for len(b) > 0 {
		b = b[copy(b, noise()):]
	}
}

func poisoned(b []byte) bool {
	n := min(len(b), len(noise()))
	return n == 0 || bytes.Equal(b[:n], noise()[:n]) && poisoned(b[n:])
}

// newPlans returns the plans of both ends. The request's private data starts with name.
func newPlans(rng *rand.Rand, limits cm.Limits, name []byte) (active, passive *plan) {
	active = &plan{greeting: append(name, randomData(rng, limits.ConnectData-len(name))...), ending: pick(rng, justFree, disconnectFirst, disconnectAndFlush)}
	passive = &plan{greeting: randomData(rng, limits.AcceptData), ending: pick(rng, justFree, disconnectFirst, disconnectAndFlush, awaitPeer)}
	if passive.rejects = rng.IntN(10) == 0; passive.rejects {
		passive.greeting = randomData(rng, limits.RejectData)
	}
	active.fill(rng, limits, passive)
	passive.fill(rng, limits, active)
	return active, passive
}

func (p *plan) fill(rng *rand.Rand, limits cm.Limits, peer *plan) {
	p.receivesLate = limits.EarlyMessages && rng.IntN(3) == 0
	p.pooled, p.usesPort, p.grants = rng.IntN(3) == 0, rng.IntN(3) == 0, rng.IntN(2) == 0
	batches := rng.IntN(2) == 0
	peer.memory, peer.access = []byte{0}, cm.RemoteRead|cm.RemoteWrite // a region cannot be empty
	count := rng.IntN(12)
	if !limits.EarlyMessages {
		count = min(count, limits.QueueDepth-1) // each receive must be with the device in time
	}
	for range count {
		if batches && rng.IntN(4) == 0 {
			p.addVerb(rng, limits, peer)
			continue
		}
		most := pick(rng, 0, 16, 256, 256, 4<<10, 4<<10, pick(rng, 16<<10, 64<<10, maxSize))
		p.add(peer, transfer{
			kind:       pick(rng, cm.OpSend, cm.OpSend, cm.OpSend, cm.OpWrite, cm.OpWrite, cm.OpRead, cm.OpFlush),
			data:       randomData(rng, min(most, limits.MaxMessage)),
			registered: rng.IntN(4) == 0,
			awaited:    !p.receivesLate && rng.IntN(3) == 0, // two ends that both push back would wait for ever
			batched:    batches && rng.IntN(5) > 0,
		})
	}
	if rng.IntN(10+limits.QueueDepth/4) == 0 { // the longer a burst takes, the rarer it is
		p.addBurst(rng, limits, peer, batches)
	}
	if p.endsInWrite() {
		p.add(peer, transfer{kind: cm.OpFlush}) // or the peer might leave before the Write has come
	}
	if rng.IntN(3) == 0 {
		rare := pick(rng, free, closeListener, closePool, closeProvider, shutdown)
		p.mishap = mishap{
			call:  pick(rng, cancelRequest, cancelRequest, disconnect, disconnect, free, free, free, closeRegion, rare),
			after: rng.IntN(pick(rng, 3, 2*len(p.transfers)+4)),
			from:  pick(rng, itself, callback, goroutine),
		}
	}
}

// addBurst adds far more Writes than a queue holds, and then a Send as their notice. Where
// messages can wait, as many more Sends follow, and so the peer posts that many receives.
func (p *plan) addBurst(rng *rand.Rand, limits cm.Limits, peer *plan, batched bool) {
	count := 3*limits.QueueDepth + 1 + rng.IntN(limits.QueueDepth)
	for range count {
		p.add(peer, transfer{kind: cm.OpWrite, data: randomData(rng, 256), batched: batched})
	}
	if !limits.EarlyMessages {
		count = 1
	}
	for range count {
		p.add(peer, transfer{kind: cm.OpSend, data: randomData(rng, 16), batched: batched})
	}
}

// add gives t its place in the peer's memory.
func (p *plan) add(peer *plan, t transfer) {
	t.offset = len(peer.memory)
	switch t.kind {
	case cm.OpRead:
		peer.memory = append(peer.memory, t.data...)
	case cm.OpWrite:
		peer.memory = append(peer.memory, make([]byte, len(t.data))...)
	case cm.OpFlush:
		t.data, t.batched = nil, false
	}
	p.transfers = append(p.transfers, t)
}

func countSends(transfers []transfer) (n int) {
	for _, t := range transfers {
		if t.kind == cm.OpSend {
			n++
		}
	}
	return n
}

// endsInWrite reports whether there is a Write that no Send or Flush follows.
func (p *plan) endsInWrite() bool {
	for _, t := range slices.Backward(p.transfers) {
		if t.kind != cm.OpRead {
			return t.kind == cm.OpWrite
		}
	}
	return false
}
