package link

import (
	"context"
	"encoding/binary"
	"math"
	"sync"
)

// resumer is the wire of a link that outlives its wires. Moving up, failing over and moving back are one
// mechanism: the old wire is stopped, each side starts the new one by saying what it has taken in, and the
// rest is sent again. So each frame is taken in exactly once and in order, and the rest of the
// engine sees only a wire that has no room for a while.
//
// This file has the frames, and change.go the coming and going of wires. It is guarded by the link's lock.
type resumer struct {
	l *link
	changer
	current

	log     log
	left    uint64 // the position up to which the frames have left, on any wire
	receipt uint64 // what this side has last said that it has taken in
}

// current is the state of the newest wire.
type current struct {
	inner     Wire               // nil from its failure until the next is begun
	unwatch   context.CancelFunc // ends its Watch
	unwatched <-chan struct{}    // is closed by that
	resets    bool               // its own [Traits.Resets]
	room      []byte             // what its Room has last returned
	inLog     bool               // the room is the log's instead, from where the wire will borrow the frame

	draining, outputEnded bool // it gets no more frames, and is flushed no more; see [resumer.drain]

	said, heard     bool   // what each side has taken in
	caughtUp        bool   // all that had left on earlier wires has left on this one, or is taken in
	holdsFrames     bool   // it is a [Leaver] that has been given the whole log, so the log is not kept
	base            uint64 // the position of the first frame on it
	resent, flushed uint64 // positions

	// Both the link and Input flush, and only one of them may do so at a time.
	flushing, missedFlush bool
	moved                 bool // something has happened that neither Input nor Flush has shown the link
}

// position returns the link's position for one of the wire, whose first frame is not the link's.
func (c *current) position(onWire uint64) uint64 {
	return c.base + max(onWire, HeaderSize) - HeaderSize
}

// isResuming takes a nil r for a link that cannot change its wire.
func (r *resumer) isResuming() bool { return r != nil && (r.inner == nil || !r.heard) }

// charged returns the log's part of the link's account. It takes a nil r.
func (r *resumer) charged() int {
	if r == nil {
		return 0
	}
	return r.log.charged()
}

func (r *resumer) Traits() Traits { return r.l.traits }

// Room leaves the last of the log's room to acknowledgements, or two full logs could never be emptied.
func (r *resumer) Room(n int) []byte { return r.roomWithin(n, n+ackReserve) }

// roomWithin has no room until all has been sent again, and unless the log has so much.
func (r *resumer) roomWithin(n, logged int) []byte {
	l := r.l
	if r.inner == nil || r.draining || !r.heard || r.resent != l.sent {
		return nil
	}
	if !r.holdsFrames {
		r.log.drop(l.acked)
		if ok := r.log.makeRoom(logged); !ok {
			return nil
		}
	}
	r.room, r.inLog = r.inner.Room(n), false
	if r.room != nil && n >= minBorrowed {
		r.preferLog(n)
	}
	return r.room
}

// minBorrowed is the size from which a frame's second copy costs more than to send it as a part of its own.
const minBorrowed = 16 << 10

// preferLog has a large frame built in the log, if the wire can send it from there.
func (r *resumer) preferLog(n int) {
	if _, borrows := r.inner.(Borrower); !borrows {
		return
	}
	if room := r.log.next(n); room != nil {
		r.room, r.inLog = room, true
	}
}

// A link holds its acknowledgement back until its closed connections have put their ends, and those may wait for room in
// the log. If both sides did so, neither log would ever have room. So each bare acknowledgement is also a
// receipt, which says what has really been taken in, and serves only to shorten the peer's log.

// owesReceipt takes a nil r.
func (r *resumer) owesReceipt() bool { return r != nil && r.receipt != r.l.taken }

// nextReceipt completes a bare acknowledgement, and returns the room for it, or nil.
func (r *resumer) nextReceipt(f *frame) []byte {
	room := r.roomWithin(HeaderSize, HeaderSize)
	if room != nil {
		f.Offset, r.receipt = r.l.taken, r.l.taken
	}
	return room
}

// onReceipt takes a nil r.
func (r *resumer) onReceipt(position uint64) {
	if r != nil {
		r.log.drop(position)
	}
}

func (r *resumer) Commit(size int) {
	if !r.holdsFrames {
		r.log.add(r.room[:size])
	}
	if r.inLog {
		r.inner.(Borrower).Borrow(r.room[:size])
	} else {
		r.inner.Commit(size)
	}
	r.resent += uint64(size)
}

func (r *resumer) Flush(mu *sync.Mutex) uint64 {
	if r.inner == nil || r.outputEnded {
		return r.left
	}
	if r.flushing {
		r.missedFlush = true
		return r.left
	}
	r.flushing = true
	r.calls++
	left := r.inner.Flush(mu)
	r.returned()
	r.flushing = false
	if r.missedFlush {
		r.missedFlush = false
		r.l.kick()
	}
	if r.heard {
		r.flushed = r.position(left)
		r.left = max(r.left, r.flushed)
	}
	return r.left
}

// Input also does the work of resuming, since it is called whenever the wire may be ready for either direction.
func (r *resumer) Input(need int, mu *sync.Mutex) ([]byte, error) {
	if r.inner != nil && !r.caughtUp {
		if err := r.resume(mu); err != nil || !r.heard {
			return nil, err
		}
	}
	return r.input(need, mu)
}

// input drops what comes from a wire that has been given up meanwhile.
func (r *resumer) input(need int, mu *sync.Mutex) ([]byte, error) {
	if r.inner == nil {
		return nil, nil
	}
	r.calls++
	defer r.returned()
	in, err := r.inner.Input(need, mu)
	if r.inner == nil {
		return nil, nil
	}
	return in, err
}

// resume does as much as the wire lets it. It releases the lock meanwhile.
func (r *resumer) resume(mu *sync.Mutex) error {
	if !r.said {
		r.say()
	}
	if !r.heard {
		r.Flush(mu)
		if err := r.hear(mu); err != nil || !r.heard {
			return err
		}
	}
	for before := r.flushed; r.inner != nil; before = r.flushed {
		r.resend()
		r.Flush(mu)
		if r.flushed == before {
			break
		}
		r.moved = true
	}
	if l := r.l; r.inner != nil && r.resent == l.sent && r.flushed >= r.left {
		r.caughtUp, l.traits.Resets = true, r.resets
		l.haveLeft(r.left)
		if !r.draining {
			r.finishMove()
		}
	}
	return nil
}

// say puts the wire's first frame, if there is room.
func (r *resumer) say() {
	if room := r.inner.Room(HeaderSize); room != nil {
		header{firstWord(kindResume, 0, 0, 0), r.l.taken, 0}.put(room, 0, 0)
		r.inner.Commit(HeaderSize)
		r.said = true
	}
}

// hear takes the peer's first frame, if that has come.
func (r *resumer) hear(mu *sync.Mutex) error {
	l := r.l
	in, err := r.input(HeaderSize, mu)
	if len(in) == 0 || len(in) < HeaderSize && l.traits.Stream || !r.said {
		return err
	}
	var f frame
	if intact := len(in) >= HeaderSize && f.getHeader(in, 0); !intact || f.kind != kindResume {
		return BadInput("first frame of a wire")
	}
	if f.Offset < max(l.acked, r.log.start) || f.Offset > l.sent {
		l.fail(BadInput("position to resume at"))
		return nil
	}
	r.inner.Consume(HeaderSize)
	r.heard, r.moved, r.patience = true, true, math.MaxInt64
	r.base, r.resent, r.flushed = f.Offset, f.Offset, f.Offset
	r.left = max(r.left, f.Offset)
	r.log.drop(f.Offset)
	l.askDue = true // which also has the link flush, and time the new path
	return nil
}

// resend puts frames of the log for as long as there is room. Each gets the CRC that this wire needs.
func (r *resumer) resend() {
	l := r.l
	for r.resent < l.sent {
		// The peer may have named a position within a frame, or changed the frames while they were in shared memory.
		var head [HeaderSize]byte
		var f frame
		intact := r.log.read(head[:], r.resent) && f.getHeader(head[:], r.resent)
		size := frameSize(f.length)
		if !intact || f.length > MaxResumedPayload || r.resent+uint64(size) > l.sent {
			l.fail(BadInput("position to resume at, or has changed frames in shared memory"))
			return
		}
		room := r.inner.Room(size)
		if room == nil {
			return
		}
		r.log.read(room[:size], r.resent)
		if f.kind == kindOffer { // Its key was for an earlier wire.
			clear(room[HeaderSize:size])
		}
		if l.traits.Checked && f.length > 0 {
			crc := payloadCRC(room[HeaderSize:][:f.length])
			header{binary.LittleEndian.Uint64(head[:]), f.Offset, uint64(f.Key) | uint64(crc)<<32}.put(room, r.resent, f.ack)
		}
		r.inner.Commit(size)
		r.resent += uint64(size)
		r.moved = true
	}
	if _, leaves := r.inner.(Leaver); leaves && !r.holdsFrames {
		r.holdsFrames = true
		r.log.reset(l.sent)
	}
}

// salvage fills the log from a wire that had the frames itself, and tells the peer that the link goes on.
func (r *resumer) salvage(w Leaver) {
	first := true
	err := w.Leave(func(at uint64, frames []byte) {
		if !r.holdsFrames {
			return
		}
		if first {
			r.log.reset(r.position(at))
			first = false
		}
		if at == 0 {
			frames = frames[min(HeaderSize, len(frames)):]
		}
		if len(frames) > 0 {
			r.log.add(frames)
		}
	})
	if err != nil {
		r.l.fail(errNoPage)
	} else if r.holdsFrames {
		r.log.drop(r.l.acked)
		r.log.resize(r.log.len() + ackReserve)
	}
}

func (r *resumer) Consume(n int) {
	if r.inner != nil {
		r.inner.Consume(n)
	}
}

// Disarm may be called by one who has begun to poll on an earlier wire, though this one does not allow that.
func (r *resumer) Disarm() {
	if r.inner != nil && r.l.traits.Prompt {
		r.inner.Disarm()
	}
}

func (r *resumer) Arm() (pending bool) {
	pending, r.moved = r.moved, false
	return r.inner != nil && (r.inner.Arm() || pending)
}

func (r *resumer) Unconfirmed() int {
	if r.inner == nil || !r.caughtUp {
		return math.MaxInt
	}
	return r.inner.Unconfirmed()
}

func (r *resumer) Tend() (again bool, err error) {
	r.room = nil // The wire may be about to give that memory back.
	r.log.drop(r.l.acked)
	again = r.log.trim()
	if r.inner == nil {
		return again, nil
	}
	more, err := r.inner.Tend()
	return again || more, err
}
