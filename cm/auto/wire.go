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
	"github.com/wv/wv/internal/netbuf"
)

const (
	// maxBuffered is how many bytes of frames may wait for one system call. With more, the peer idles while they are put.
	maxBuffered = 120 << 10
	// A read for a frame of large bytes stops at the next header, so that no part of a frame has to be
	// moved to make room for its rest.
	large = 32 << 10
)

// socket is a TCP connection whose calls never wait. Reads do not overlap, and neither do writes.
type socket interface {
	// read returns 0 if nothing has come.
	read(b []byte) (int, error)
	// write returns how much the kernel has taken. If that is not all, ready is called when there is room,
	// and the next write starts with the rest.
	write(parts [][]byte) (int, error)
	// full reports whether a write would take nothing.
	full() bool
	// disarm, arm and watch are those of [link.Wire].
	disarm()
	arm() (pending bool)
	watch(ctx context.Context, ready func())
}

// wire is a [link.Wire] on TCP. An idle one has no buffers.
type wire struct {
	tcp         *net.TCPConn
	socket      socket
	peerTimeout time.Duration
	watchdog    sock.Watchdog
	moved       int // bytes since the last Tend

	// Frames are put in one batch while the other is being written.
	filling, sending batch
	unsent           net.Buffers // the end of sending's parts
	written, begun   uint64      // the positions before and after that
	writeErr         error

	input
	reading bool
}

// batch is the frames for one system call.
type batch struct {
	parts [][]byte // borrowed frames, and the runs of own before them
	own   []byte
	cut   int // how much of own is in parts
	size  int
}

// endRun has the parts cover all the batch's frames.
func (b *batch) endRun() {
	if b.cut < len(b.own) {
		b.parts, b.cut = append(b.parts, b.own[b.cut:]), len(b.own)
	}
}

// newWire takes the bytes that have been read already.
func (c *carrier) newWire(tcp *net.TCPConn, rest []byte) *wire {
	sock.CapBackoff(tcp, sock.KeepAlive(c.PeerTimeout).Idle)
	return &wire{tcp: tcp, socket: c.newSocket(tcp), peerTimeout: c.PeerTimeout, input: input{in: rest, end: len(rest)}}
}

func (w *wire) Traits() link.Traits {
	return link.Traits{
		Local: w.tcp.LocalAddr(), Remote: w.tcp.RemoteAddr(), MaxPayload: link.MaxPayload,
		Prompt: true, Checked: true, Stream: true, Resets: true,
		CloseWrite: func() { _ = w.tcp.CloseWrite() }, // If that fails, so does Input.
	}
}

func (w *wire) Room(n int) []byte {
	b := &w.filling
	if b.size >= maxBuffered {
		return nil
	}
	b.own = slices.Grow(b.own, n)
	return b.own[len(b.own):][:n]
}

func (w *wire) Commit(size int) {
	b := &w.filling
	b.own, b.size = b.own[:len(b.own)+size], b.size+size
}

// Borrow implements [link.Borrower].
func (w *wire) Borrow(frame []byte) {
	b := &w.filling
	b.endRun()
	b.parts, b.size = append(b.parts, frame), b.size+len(frame)
}

func (w *wire) Flush(mu *sync.Mutex) uint64 {
	if len(w.unsent) == 0 && w.filling.size > 0 {
		w.filling.endRun()
		w.filling, w.sending = batch{parts: w.sending.parts[:0], own: w.sending.own[:0]}, w.filling
		w.unsent, w.begun = w.sending.parts, w.begun+uint64(w.sending.size)
	}
	if len(w.unsent) == 0 || w.writeErr != nil || w.socket.full() {
		return w.written
	}
	mu.Unlock()
	n, err := w.socket.write(w.unsent)
	mu.Lock()
	w.written, w.moved, w.writeErr = w.written+uint64(n), w.moved+n, err
	netbuf.Consume(&w.unsent, n)
	if len(w.unsent) == 0 {
		clear(w.sending.parts) // so that the log's memory is not kept
	}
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
	if idle && len(w.unsent)+w.filling.size == 0 {
		w.filling, w.sending, w.unsent = batch{}, batch{}, nil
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
	return link.Reach{Most: w.begun}, nil
}
