package auto

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/internal/guard"
)

const (
	// maxBuffered is how many bytes of frames may wait for one system call.
	maxBuffered = 256 << 10
	// A payload of large bytes goes to the socket from where it is. And a read for it stops at the next
	// header, so that no part of a frame has to be moved to make room for its rest.
	large = 32 << 10
)

// socket is a TCP connection whose calls never wait. Reads do not overlap, and neither do writes.
type socket interface {
	// read returns 0 if nothing has come.
	read(b []byte) (int, error)
	// write returns how much the kernel has taken. If that is not all, ready is called when there is room,
	// and the next write starts with the rest.
	write(b []byte) (int, error)
	// full reports whether a write would take nothing.
	full() bool
	// disarm, arm and watch are those of [link.Wire].
	disarm()
	arm() (pending bool)
	watch(ctx context.Context, ready func())
}

// gatherer is a socket that can write several parts with one call.
type gatherer interface {
	gather(parts [][]byte) (int, error)
}

// loan is a payload that is still in its owner's buffer, and has a gap at that place among the frames.
type loan struct {
	at      int
	payload []byte
}

// wire is a [link.Wire] on TCP. An idle one has no buffers.
type wire struct {
	tcp         *net.TCPConn
	socket      socket
	peerTimeout time.Duration
	watchdog    sock.Watchdog
	moved       int // bytes since the last Tend

	// Frames are put in one buffer while the other is being written.
	filling, sending []byte
	unsent           []byte // the end of sending
	loans            []loan // for filling
	parts            [][]byte
	writing          bool
	written          uint64
	writeErr         error

	input
	reading bool
}

// newWire takes the bytes that have been read already.
func (c *carrier) newWire(tcp *net.TCPConn, rest []byte) *wire {
	sock.CapBackoff(tcp, sock.KeepAlive(c.PeerTimeout).Idle)
	return &wire{tcp: tcp, socket: c.newSocket(tcp), peerTimeout: c.PeerTimeout, input: input{in: rest, end: len(rest)}}
}

func (w *wire) Traits() link.Traits {
	t := link.Traits{
		Local: w.tcp.LocalAddr(), Remote: w.tcp.RemoteAddr(), MaxPayload: link.MaxPayload,
		Prompt: true, Checked: true, Stream: true, Resets: true,
		CloseWrite: func() { _ = w.tcp.CloseWrite() }, // If that fails, so does Input.
	}
	if _, gathers := w.socket.(gatherer); gathers {
		t.MinBorrowed, t.GiveBack = large, w.giveBack
	}
	return t
}

func (w *wire) Room(n int) []byte {
	at := len(w.filling)
	if at >= maxBuffered {
		return nil
	}
	w.filling = slices.Grow(w.filling, n)
	return w.filling[at : at+n]
}

func (w *wire) Commit(size int, borrowed []byte) {
	if borrowed != nil {
		w.loans = append(w.loans, loan{len(w.filling) + link.HeaderSize, borrowed})
	}
	w.filling = w.filling[:len(w.filling)+size]
	if len(w.filling) >= maxBuffered {
		w.giveBack()
	}
}

// giveBack ends the loans. They share one system call, and what the kernel does not take is copied to its gap.
func (w *wire) giveBack() {
	if len(w.loans) == 0 {
		return
	}
	n := 0
	if len(w.unsent) == 0 && w.mayWrite() {
		n = w.gather()
	}
	for _, l := range w.loans {
		taken := min(max(n-l.at, 0), len(l.payload))
		if _, err := guard.Copy(w.filling[l.at+taken:], l.payload[taken:]); err != nil {
			w.writeErr = err // Its file has been cut short since the link read it.
		}
	}
	clear(w.loans)
	w.loans = w.loans[:0]
	if n == len(w.filling) {
		w.filling = w.filling[:0]
	} else if n > 0 {
		w.swap()
		w.unsent = w.unsent[n:]
	}
}

// gather writes the frames with their loans, and returns how much the kernel has taken.
func (w *wire) gather() (n int) {
	parts, from := w.parts[:0], 0
	for _, l := range w.loans {
		parts, from = append(parts, w.filling[from:l.at], l.payload), l.at+len(l.payload)
	}
	w.parts = append(parts, w.filling[from:])
	n, w.writeErr = w.socket.(gatherer).gather(w.parts)
	clear(w.parts)
	w.written, w.moved = w.written+uint64(n), w.moved+n
	return n
}

func (w *wire) mayWrite() bool { return !w.writing && w.writeErr == nil && !w.socket.full() }

func (w *wire) swap() {
	w.filling, w.sending = w.sending[:0], w.filling
	w.unsent = w.sending
}

func (w *wire) Flush(mu *sync.Mutex) uint64 {
	if len(w.unsent) == 0 && len(w.filling) > 0 {
		w.swap()
	}
	if len(w.unsent) == 0 || !w.mayWrite() {
		return w.written
	}
	w.writing = true
	mu.Unlock()
	n, err := w.socket.write(w.unsent)
	mu.Lock()
	w.writing, w.writeErr = false, cmp.Or(w.writeErr, err)
	w.unsent, w.written, w.moved = w.unsent[n:], w.written+uint64(n), w.moved+n
	return w.written
}

// Input reports a failed write only when it has read all that the peer had sent.
func (w *wire) Input(need int, mu *sync.Mutex) ([]byte, error) {
	if len(w.unread()) >= need {
		return w.unread(), nil
	}
	room, writeErr := w.inputRoom(need), w.writeErr
	w.reading = true
	mu.Unlock()
	n, err := w.socket.read(room)
	mu.Lock()
	w.reading = false
	w.filled(n, len(room), need)
	if n == 0 {
		return nil, explain(cmp.Or(writeErr, err))
	}
	w.moved += n
	return w.unread(), nil
}

func (w *wire) Watch(ctx context.Context, ready func()) {
	stop := context.AfterFunc(ctx, func() { _ = w.tcp.SetDeadline(time.Unix(1, 0)) })
	defer stop()
	w.socket.watch(ctx, ready)
}

func (w *wire) Disarm() { w.socket.disarm() }

func (w *wire) Arm() (pending bool) { return w.socket.arm() || w.mayHaveRest() }

func (w *wire) Unconfirmed() int { return sock.Unacknowledged(w.tcp) }

func (w *wire) Tend() (again bool, err error) {
	idle := w.moved < minInput // Heartbeats alone do not keep the buffers.
	if idle && !w.writing && len(w.unsent)+len(w.filling) == 0 {
		w.filling, w.sending, w.unsent = nil, nil, nil
	}
	if idle && !w.reading {
		w.trim()
	}
	again, w.moved = !idle, 0
	s := sock.Inspect(w.tcp)
	return again || s.Unacknowledged > 0, w.watchdog.Check(s, time.Now(), w.peerTimeout)
}

func (w *wire) Close() (link.Reach, error) {
	_ = w.tcp.Close()
	return link.Reach{Most: w.written + uint64(len(w.unsent))}, nil
}
