package link

import (
	"context"
	"errors"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Medium makes both ends of a wire. It is exported for the tests that use a wire whose package imports this one.
type Medium func() (client, server Wire)

// harm is what happens to a wire just before one of its frames arrives.
type harm uint8

const (
	reset   harm = iota // both ends get an error, and on a stream half of the frame comes first
	damage              // a bit of the frame is flipped
	silence             // nothing more arrives at either end
	move                // nothing, but the client brings another wire
	harms
)

func (h harm) String() string { return [...]string{"reset", "damage", "silence", "move"}[h] }

// cut names a frame by counting from 1 those that arrive in either direction. The zero value is none.
type cut struct {
	frame int
	harm  harm
}

// patience is that of every session of a switchboard.
const patience = 15 * time.Second

// switchboard is a [Carrier] whose links can change their wires, and that harms those as planned.
type switchboard struct {
	*network
	moving atomic.Bool // what every session says

	mu    sync.Mutex
	media []Medium // each link goes through them in turn
	// The first cut counts the frames of the links' first wires, and the second those of all later ones.
	cuts          [2]cut
	frames        [2]int
	made          int  // how many cuts
	blocked       bool // there is no path for a further wire
	repeatsAtomic bool // the planted fault: a link forgets that it has taken an atomic in
	lines         []*line
}

func (b *switchboard) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

// line is one link of a switchboard. Its fields are guarded by that.
type line struct {
	board    *switchboard
	wires    int
	switches [2]*Switch // the client's and the server's, once they run
	moves    chan struct{}
	arrivals chan Wire
	ended    chan struct{} // the server's link has
}

func (b *switchboard) Dial(_ context.Context, to Target) (Wire, error) {
	door := b.door(to.Addr)
	if door == nil {
		return nil, errUnsent
	}
	ln := &line{board: b, moves: make(chan struct{}, 1), arrivals: make(chan Wire), ended: make(chan struct{})}
	b.locked(func() { b.lines = append(b.lines, ln) })
	client, server := ln.newWire()
	from, at := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1000}, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2), Port: 1}
	door.Take(from, func(_ context.Context, admit func() error) (Wire, error) {
		return &First{Wire: server, Path: mockPath, Session: serverSession{ln}, Local: at, Remote: from}, admit()
	})
	return &First{Wire: client, Path: mockPath, Session: clientSession{ln}, Local: from, Remote: at}, nil
}

var mockPath = Path{Kind: PathTCP, Name: "mock"}

func (*line) Patience(error, time.Duration) time.Duration { return patience }
func (ln *line) Moving() bool                             { return ln.board.moving.Load() }

type (
	clientSession struct{ *line }
	serverSession struct{ *line }
)

func (ln serverSession) Run(ctx context.Context, s *Switch) {
	defer close(ln.ended)
	ln.board.locked(func() { ln.switches[1] = s })
	for {
		select {
		case w := <-ln.arrivals:
			s.Replace(w, mockPath)
		case <-ctx.Done():
			return
		}
	}
}

func (ln clientSession) Run(ctx context.Context, s *Switch) {
	const redialTime = 5 * time.Millisecond
	ln.board.locked(func() { ln.switches[0] = s })
	for {
		var retry <-chan time.Time
		if _, cause := s.Trouble(); cause != nil {
			retry = time.After(redialTime)
		}
		select {
		case <-retry:
			ln.replace(s)
		case <-ln.moves:
			ln.replace(s)
		case <-s.Stirred():
		case <-ctx.Done():
			return
		}
	}
}

func (ln *line) replace(s *Switch) {
	var blocked bool
	ln.board.locked(func() { blocked = ln.board.blocked })
	if blocked {
		return
	}
	client, server := ln.newWire()
	select {
	case ln.arrivals <- server:
		s.Replace(client, mockPath)
	case <-ln.ended:
		_, _ = client.Close()
		_, _ = server.Close()
		s.Fail(ErrPeerGone)
	}
}

func (ln *line) move() {
	select {
	case ln.moves <- struct{}{}:
	default:
	}
}

func (ln *line) newWire() (client, server Wire) {
	var medium Medium
	c := &cable{line: ln}
	ln.board.locked(func() {
		medium, c.round = ln.board.media[ln.wires%len(ln.board.media)], min(ln.wires, 1)
		c.maySwallow = ln.board.cuts[c.round].harm == silence
		ln.wires++
	})
	client, server = medium()
	ends := [2]Wire{client, server}
	for side, w := range ends {
		t := &tap{Wire: w, cable: c, side: side, wake: make(chan struct{}, 1)}
		c.ends[side], ends[side] = t, t
		if w.Traits().Direct {
			ends[side] = &leavingTap{tap: t}
		} else if w.Traits().Stream {
			ends[side] = borrowingTap{t}
		}
	}
	return ends[0], ends[1]
}

// cable is what the ends of a wire share. It is guarded by the switchboard.
type cable struct {
	line           *line
	round          int  // which of the cuts applies
	maySwallow     bool // that one is silence; this never changes
	ends           [2]*tap
	broken, silent bool
	left           bool // one end has been given up for another wire
}

// tap is an end of a wire that counts the frames which arrive, and does the harm.
type tap struct {
	Wire
	*cable
	side int
	wake chan struct{}

	// These are guarded by the link's lock.
	input   []byte
	shown   int    // how much of it the link may see
	forgets uint64 // the size of the frame that the planted fault has the link forget
}

var errReset = errors.New("the test has reset the wire")

func (t *tap) Traits() Traits {
	traits := t.Wire.Traits()
	// Silence swallows frames that the wire underneath has delivered.
	traits.Resets = !traits.Direct && (traits.Resets || t.maySwallow)
	return traits
}

func (t *tap) Unconfirmed() int {
	n := t.Wire.Unconfirmed()
	t.line.board.locked(func() {
		if t.silent || t.broken {
			n = math.MaxInt
		}
	})
	return n
}

func (t *tap) Input(need int, mu *sync.Mutex) ([]byte, error) {
	if t.shown >= need {
		return t.input[:t.shown], nil
	}
	in, err := t.Wire.Input(1, mu)
	t.input = append(t.input, in...)
	t.Wire.Consume(len(in))

	t.line.board.mu.Lock()
	defer t.line.board.mu.Unlock()
	before := t.shown
	t.show()
	switch {
	case t.shown > before:
		return t.input[:t.shown], nil
	case t.silent:
		return nil, nil
	case t.broken:
		return nil, errReset
	case err != nil && t.left:
		return nil, ErrLeft
	}
	return nil, err
}

// show lets the whole frames through that have come before a cut.
func (t *tap) show() {
	b := t.line.board
	for rest := t.input[t.shown:]; len(rest) >= HeaderSize && !t.broken && !t.silent; rest = t.input[t.shown:] {
		var f frame
		f.getHeader(rest, 0)
		size := frameSize(f.length)
		if len(rest) < size {
			return
		}
		b.frames[t.round]++
		switch c := b.cuts[t.round]; {
		case b.frames[t.round] == c.frame:
			b.made++
			size = t.do(c, rest[:size], f.length)
		case b.repeatsAtomic && f.kind == kindAtomic:
			b.repeatsAtomic, t.forgets = false, uint64(size)
			t.snap()
		}
		t.shown += size
	}
}

// do returns how much of the frame arrives. Shared memory suffers no harm, so there the link moves.
func (t *tap) do(c cut, frame []byte, payload int) (arrives int) {
	traits := t.Wire.Traits()
	switch {
	case c.harm == move || traits.Direct:
		t.line.move()
	case c.harm == silence:
		t.silent = true
		return 0
	case c.harm == damage && traits.Checked && payload > 0:
		frame[HeaderSize+c.frame%payload] ^= 1
	case c.harm == damage:
		frame[c.frame%HeaderSize] ^= 1
	case traits.Stream:
		t.snap()
		return len(frame) / 2
	default:
		t.snap()
		return 0
	}
	return len(frame)
}

// snap has both ends fail.
func (c *cable) snap() {
	c.broken = true
	for _, end := range c.ends {
		select {
		case end.wake <- struct{}{}:
		default:
		}
	}
}

func (t *tap) Consume(n int) {
	t.input, t.shown = t.input[n:], t.shown-n
	if t.forgets > 0 && t.shown == 0 {
		t.line.board.locked(func() { t.line.switches[t.side].l.taken -= t.forgets })
		t.forgets = 0
	}
}

func (t *tap) Watch(ctx context.Context, ready func()) {
	var inner sync.WaitGroup
	defer inner.Wait()
	inner.Go(func() { t.Wire.Watch(ctx, ready) })
	for {
		select {
		case <-t.wake:
			ready()
		case <-ctx.Done():
			return
		}
	}
}

// Arm hides what the wire underneath has to say once that no longer counts.
func (t *tap) Arm() (pending bool) {
	pending = t.Wire.Arm()
	t.line.board.locked(func() { pending = pending && !t.silent })
	return pending
}

// borrowingTap takes large frames from the log, as TCP's wire does.
type borrowingTap struct{ *tap }

func (t borrowingTap) Borrow(frame []byte) { t.Commit(copy(t.Room(len(frame)), frame)) }

// leavingTap has its frames itself, as the ring does.
type leavingTap struct {
	*tap
	room, written []byte
}

func (t *leavingTap) Room(n int) []byte {
	t.room = t.tap.Room(n)
	return t.room
}

func (t *leavingTap) Commit(size int) {
	t.written = append(t.written, t.room[:size]...)
	t.tap.Commit(size)
}

func (t *leavingTap) Leave(keep func(uint64, []byte)) error {
	t.line.board.locked(func() { t.left = true })
	half := len(t.written) / 2 / HeaderSize * HeaderSize
	keep(0, t.written[:half])
	keep(uint64(half), t.written[half:])
	return nil
}

// door returns nil if nobody listens there.
func (n *network) door(addr string) (door Door) {
	n.locked(func() {
		for at, d := range n.doors {
			if at.String() == addr {
				door = d
			}
		}
	})
	return door
}

// retraited is a mock wire with other traits.
type retraited struct {
	*mockWire
	traits Traits
}

func (w retraited) Traits() Traits {
	if w.traits.Stream {
		w.traits.CloseWrite = w.closeWrite
	}
	return w.traits
}

// Flush keeps the lock if the wire is direct.
func (w retraited) Flush(mu *sync.Mutex) uint64 {
	if w.traits.Direct {
		mu = new(sync.Mutex)
		mu.Lock()
	}
	return w.mockWire.Flush(mu)
}

var (
	likeTCP    = Traits{MaxPayload: MaxPayload, Prompt: true, Checked: true, Stream: true, Resets: true}
	likeDevice = Traits{MaxPayload: MaxResumedPayload}
	likeRing   = Traits{MaxPayload: 32 << 10, MaxInFlight: 1 << 20, Direct: true, Prompt: true}
)

// medium makes mock wires with those traits.
func (n *network) medium(traits Traits) Medium {
	return func() (Wire, Wire) {
		client := &mockWire{n: n, wake: make(chan struct{}, 1)}
		client.peer = &mockWire{n: n, wake: make(chan struct{}, 1), peer: client}
		return retraited{client, traits}, retraited{client.peer, traits}
	}
}
