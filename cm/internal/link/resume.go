package link

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/wv/wv/internal/alarm"
)

// resumer is the wire of a link that outlives its wires. Moving up, failing over and moving back are one
// mechanism: the old wire is stopped, each side starts the new one by saying what it has taken in, and the
// rest is sent again. So each frame is taken in exactly once and in order, and the rest of the
// engine sees only a wire that has no room for a while.
//
// It is guarded by the link's lock.
type resumer struct {
	l       *link
	session Session
	stirred chan struct{}
	log     log

	first    Wire
	inner    Wire // nil from the failure of one until the next is begun
	next     Wire // to follow it
	nextPath Path
	unwatch  context.CancelFunc // ends inner's Watch
	calls    int                // to a wire, that have released the lock
	changed  sync.Cond          // calls has fallen, or there is a next wire, or the link has ended
	deadline alarm.Alarm
	patience time.Duration // from downAt
	downAt   time.Time     // when the last wire that had worked failed

	// The state of inner.
	keeps           bool   // its frames go in the log
	said, heard     bool   // what each side has taken in
	base            uint64 // the position of the first frame on it
	resent, flushed uint64 // positions
	flushing        bool
	moved           bool // something has happened that neither Input nor Flush has shown the link
	room            []byte

	left  uint64
	reach Reach
	err   error // the first failure to release a wire
}

func newResumer(l *link, first Wire, session Session) *resumer {
	r := &resumer{l: l, session: session, stirred: make(chan struct{}, 1), log: log{account: l.t.budget.NewAccount()}}
	r.changed.L, r.deadline.Ring = &l.mu, r.giveUp
	r.first = first
	r.use(first)
	return r
}

func (r *resumer) use(w Wire) {
	r.inner, r.keeps, r.said, r.heard = w, true, false, false
	r.deadline.Stop()
}

// These three take a nil r for a link that cannot change its wire.

func (r *resumer) isDown() bool     { return r != nil && r.inner == nil && r.next == nil }
func (r *resumer) isResuming() bool { return r != nil && (r.inner == nil || !r.heard) }

func (r *resumer) stir() {
	if r != nil {
		select {
		case r.stirred <- struct{}{}:
		default:
		}
	}
}

// fatal takes an error of the wire, and returns it if that ends the link.
func (r *resumer) fatal(err error) error {
	if _, leaves := r.inner.(Leaver); leaves && r.heard && !errors.Is(err, ErrLeft) {
		return err
	}
	r.drop(err)
	return nil
}

// drop gives the wire up, unless that is done.
func (r *resumer) drop(cause error) {
	l := r.l
	if r.inner == nil || !l.alive() {
		return
	}
	if r.heard || r.downAt.IsZero() {
		r.downAt, r.patience = time.Now(), r.session.Patience(cause, l.t.now()-l.heardAt)
	}
	l.lost = cause
	r.stopUsing()
	r.deadline.Set(r.patience - time.Since(r.downAt))
	r.stir()
	if l.retiring {
		l.reviewRetirement()
	}
}

func (r *resumer) stopUsing() {
	if r.inner == nil {
		return
	}
	r.inner = nil
	if r.unwatch != nil {
		r.unwatch()
	}
	r.l.touch()
}

// giveUp takes the lock.
func (r *resumer) giveUp() {
	r.l.mu.Lock()
	defer r.l.mu.Unlock()
	if r.isDown() {
		r.l.fail(fmt.Errorf("no wire has come in %v since the last one failed: %w", time.Since(r.downAt).Round(100*time.Millisecond), r.l.lost))
	}
}

// Watch watches each wire in turn, and closes it.
func (r *resumer) Watch(ctx context.Context, ready func()) {
	l := r.l
	var session sync.WaitGroup
	defer session.Wait()
	defer r.deadline.Stop()
	stop := context.AfterFunc(ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		r.changed.Broadcast()
	})
	defer stop()

	l.mu.Lock()
	defer l.mu.Unlock()
	w := r.first
	r.first = nil
	session.Go(func() { r.session.Run(ctx, (*Switch)(r)) })
	for ; w != nil; w = r.awaitWire() {
		watched, unwatch := context.WithCancel(ctx)
		r.unwatch = unwatch
		if r.inner != nil {
			l.mu.Unlock()
			w.Watch(watched, ready)
			l.mu.Lock()
		}
		unwatch()
		r.release(w)
	}
}

// release closes a wire that is no longer watched. It releases the lock meanwhile.
func (r *resumer) release(w Wire) {
	l := r.l
	r.inner = nil
	for r.calls > 0 {
		r.changed.Wait()
	}
	if leaver, ok := w.(Leaver); ok && l.alive() {
		r.salvage(leaver)
	}
	exact := r.heard && !l.alive()
	l.mu.Unlock()
	reach, err := w.Close()
	l.mu.Lock()
	r.err, r.reach = cmp.Or(r.err, err), Reach{Most: l.sent}
	if exact && !r.keeps {
		r.reach = Reach{r.position(reach.Least), r.position(reach.Most)}
	}
}

// salvage fills the log from a wire that had the frames itself.
func (r *resumer) salvage(w Leaver) {
	first := !r.keeps
	err := w.Leave(func(at uint64, frames []byte) {
		if r.keeps {
			return
		}
		if at == 0 && len(frames) > 0 {
			frames = frames[HeaderSize:]
		}
		if first {
			r.log.reset(r.position(at))
			first = false
		}
		if len(frames) > 0 {
			r.log.add(frames, nil)
		}
	})
	if err != nil {
		r.l.fail(errNoPage)
	}
}

// position returns the link's position for one of the wire, whose first frame is not the link's.
func (r *resumer) position(onWire uint64) uint64 {
	return r.base + max(onWire, HeaderSize) - HeaderSize
}

// awaitWire returns the next wire, or nil once the link has ended.
func (r *resumer) awaitWire() Wire {
	l := r.l
	for r.next == nil && l.alive() {
		r.changed.Wait()
	}
	w := r.next
	r.next = nil
	if w != nil && l.alive() {
		r.use(w)
		l.consumed = l.taken
		l.adapt(w.Traits())
		l.notePath(r.nextPath)
		l.quietSince, l.polled = 0, false
		l.answers()
		l.kick()
	} else {
		r.heard = false
	}
	return w
}

func (r *resumer) Traits() Traits { return r.l.traits }

// Room has none until all has been sent again. The last of a log's room is for bare
// headers, or two full ones could never be acknowledged.
func (r *resumer) Room(n int) []byte {
	l := r.l
	if r.inner == nil || !r.heard || r.resent != l.sent {
		return nil
	}
	if r.keeps {
		r.log.drop(l.acked)
		if !r.log.hasRoom(n) || n > HeaderSize && !r.log.hasRoom(n+ackReserve) {
			return nil
		}
	}
	r.room = r.inner.Room(n)
	return r.room
}

func (r *resumer) Commit(size int, borrowed []byte) {
	if r.keeps {
		r.log.add(r.room[:size], borrowed)
	}
	r.inner.Commit(size, borrowed)
	r.resent += uint64(size)
}

func (r *resumer) Flush(mu *sync.Mutex) uint64 {
	w := r.inner
	if w == nil || r.flushing {
		return r.left
	}
	r.flushing = true
	r.calls++
	left := w.Flush(mu)
	r.returned()
	r.flushing = false
	if r.heard {
		r.flushed = r.position(left)
		r.left = max(r.left, r.flushed)
	}
	return r.left
}

func (r *resumer) returned() {
	r.calls--
	if r.inner == nil {
		r.changed.Broadcast()
	}
}

// Input also does the work of resuming, since it is called whenever the wire may be ready for either direction.
func (r *resumer) Input(need int, mu *sync.Mutex) ([]byte, error) {
	if r.inner != nil && (!r.heard || r.flushed < r.left || r.resent != r.l.sent) {
		if err := r.resume(mu); err != nil || !r.heard {
			return nil, err
		}
	}
	return r.input(need, mu)
}

func (r *resumer) input(need int, mu *sync.Mutex) ([]byte, error) {
	w := r.inner
	if w == nil {
		return nil, nil
	}
	r.calls++
	defer r.returned()
	in, err := w.Input(need, mu)
	if r.inner == nil {
		return nil, nil
	}
	return in, err
}

// resume does as much as the wire lets it. It releases the lock meanwhile.
func (r *resumer) resume(mu *sync.Mutex) error {
	if !r.said {
		if room := r.inner.Room(HeaderSize); room != nil {
			header{firstWord(kindResume, 0, 0, 0), r.l.taken, 0}.put(room, 0, 0)
			r.inner.Commit(HeaderSize, nil)
			r.said = true
		}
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
	return nil
}

// hear takes the peer's first frame, if that has come.
func (r *resumer) hear(mu *sync.Mutex) error {
	in, err := r.input(HeaderSize, mu)
	if len(in) < HeaderSize || !r.said {
		return err
	}
	l, f := r.l, new(frame)
	if intact := f.getHeader(in, 0); !intact || f.kind != kindResume {
		return BadInput("first frame of a wire")
	}
	if f.Offset < max(l.acked, r.log.start) || f.Offset > l.sent {
		l.fail(BadInput("position to resume at"))
		return nil
	}
	r.inner.Consume(HeaderSize)
	r.heard, r.moved = true, true
	r.base, r.resent, r.flushed = f.Offset, f.Offset, f.Offset
	r.left = max(r.left, f.Offset)
	l.askDue = true // which also has the link flush, and time the new path
	return nil
}

// resend puts frames of the log for as long as there is room. Each gets the CRC that this wire needs.
func (r *resumer) resend() {
	l, f := r.l, new(frame)
	for r.resent < l.sent {
		var head [HeaderSize]byte
		if intact := r.log.read(head[:], r.resent) && f.getHeader(head[:], r.resent); !intact || f.length > MaxResumedPayload {
			l.fail(BadInput("change to frames in shared memory"))
			return
		}
		size := frameSize(f.length)
		room := r.inner.Room(size)
		if room == nil {
			return
		}
		r.log.read(room[:size], r.resent)
		if l.traits.Checked && f.length > 0 {
			h := header{binary.LittleEndian.Uint64(head[:]), f.Offset, uint64(f.Key) | uint64(payloadCRC(room[HeaderSize:][:f.length]))<<32}
			h.put(room, r.resent, f.ack)
		}
		r.inner.Commit(size, nil)
		r.resent += uint64(size)
		r.moved = true
	}
	if _, leaves := r.inner.(Leaver); leaves && r.keeps {
		r.keeps = false
		r.log.reset(l.sent)
	}
}

func (r *resumer) Consume(n int) {
	if r.inner != nil {
		r.inner.Consume(n)
	}
}

func (r *resumer) Disarm() {
	if r.inner != nil {
		r.inner.Disarm()
	}
}

func (r *resumer) Arm() (pending bool) {
	pending, r.moved = r.moved, false
	return r.inner != nil && (r.inner.Arm() || pending)
}

func (r *resumer) Unconfirmed() int {
	if r.inner == nil || !r.heard {
		return math.MaxInt
	}
	n := r.inner.Unconfirmed()
	if n < 0 {
		return n
	}
	return n + int(r.left-r.flushed)
}

func (r *resumer) Tend() (again bool, err error) {
	r.log.drop(r.l.acked)
	again = r.l.sent+r.l.taken != r.l.tendedAt && len(r.log.ring) > minLog || r.log.trim()
	if r.inner == nil {
		return again, nil
	}
	more, err := r.inner.Tend()
	return again || more, err
}

// Close follows Watch, which has closed the wires.
func (r *resumer) Close() (Reach, error) {
	r.l.mu.Lock()
	defer r.l.mu.Unlock()
	r.log.reset(0)
	return r.reach, r.err
}
