package link

import (
	"math/bits"

	"github.com/wv/wv/cm"
)

const (
	// minLog is the least memory that a log takes, and freeLog what it may take outside the budget.
	minLog, freeLog = 1 << 10, 256 << 10
	// ackReserve is the room that is kept for acknowledgements.
	ackReserve = 32 << 10
	// maxLog is far beyond what the pacer and light transfers leave unacknowledged.
	maxLog = 4 * maxInFlight
)

// log keeps the frames that the peer has not acknowledged, so that they can be sent again. It does no I/O.
type log struct {
	account    *cm.Account
	ring       []byte // its length is zero or a power of two, and a position's place is its remainder
	start, end uint64
	peak       int // the most that it has had since the last trim
}

func (g *log) len() int { return int(g.end - g.start) }

// charged returns how much of its memory counts in the account.
func (g *log) charged() int { return max(len(g.ring)-freeLog, 0) }

// drop forgets the frames before that position.
func (g *log) drop(position uint64) { g.start = min(max(g.start, position), g.end) }

// reset empties the log, whose next frame has that position.
func (g *log) reset(position uint64) {
	g.start, g.end = position, position
	g.resize(0)
}

// makeRoom reports whether n more bytes keep to the budget. If so they stay available, whatever becomes of that.
func (g *log) makeRoom(n int) bool {
	need := g.len() + n
	if need <= max(len(g.ring), freeLog) {
		return true
	}
	if need > maxLog || int64(need) >= g.account.Room() {
		return false
	}
	g.resize(need)
	return true
}

// next returns the place of the next n bytes, or nil unless they fit there in one piece.
func (g *log) next(n int) []byte {
	at := int(g.end & uint64(len(g.ring)-1))
	if g.len()+n > len(g.ring) || at+n > len(g.ring) {
		return nil
	}
	return g.ring[at : at+n]
}

// add appends frames. That costs no copy if they are in the place that next has returned. The caller guards against faults.
func (g *log) add(frames []byte) {
	need := g.len() + len(frames)
	if need > len(g.ring) {
		g.resize(need)
	}
	g.peak = max(g.peak, need)
	g.write(g.end, frames)
	g.end += uint64(len(frames))
}

func (g *log) write(position uint64, b []byte) {
	n := copy(g.ring[position&uint64(len(g.ring)-1):], b)
	if n < len(b) {
		copy(g.ring, b[n:])
	}
}

// read fills b from that position, and reports whether the log has all those bytes.
func (g *log) read(b []byte, position uint64) bool {
	if position < g.start || position > g.end || uint64(len(b)) > g.end-position {
		return false
	}
	n := copy(b, g.ring[position&uint64(len(g.ring)-1):])
	copy(b[n:], g.ring)
	return true
}

// trim gives back memory that has been mostly unused since the last time, and reports whether there may be
// more to give back later.
func (g *log) trim() bool {
	if len(g.ring) > max(4*g.peak, minLog) {
		g.resize(2 * g.len())
	}
	g.peak = g.len()
	return len(g.ring) > minLog
}

// resize makes room for at least n bytes, which the log does not exceed.
func (g *log) resize(n int) {
	old := *g
	g.ring = nil
	if n > 0 {
		g.ring = make([]byte, 1<<bits.Len(uint(max(n, minLog)-1)))
	}
	g.account.Hold(g.charged() - old.charged())
	for at := g.start; at < g.end; {
		from := old.ring[at&uint64(len(old.ring)-1):]
		from = from[:min(uint64(len(from)), g.end-at)]
		g.write(at, from)
		at += uint64(len(from))
	}
}
