package auto

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// pump is a socket for any system. Two goroutines make the calls of package net that wait.
type pump struct {
	conn    net.Conn
	changed chan struct{} // has watch call ready

	// roomTime is how long a write is waited for before the socket is taken for full. One that has
	// room is thus with the kernel when the call returns, so that the process may exit.
	roomTime time.Duration

	drained chan struct{} // the reader may use its buffer again
	start   chan net.Buffers
	written chan writeResult
	late    atomic.Bool // a write has outlasted its call, and its result is not reported yet

	mu      sync.Mutex
	input   []byte
	readErr error
}

type writeResult struct {
	n   int
	err error
}

func newPump(conn *net.TCPConn) socket {
	return &pump{
		conn: conn, roomTime: 20 * time.Millisecond, changed: make(chan struct{}, 1), drained: make(chan struct{}, 1),
		start: make(chan net.Buffers, 1), written: make(chan writeResult, 1),
	}
}

func (p *pump) read(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.input) == 0 {
		return 0, p.readErr
	}
	n := copy(b, p.input)
	p.input = p.input[n:]
	if len(p.input) == 0 {
		p.drained <- struct{}{}
	}
	return n, nil
}

func (p *pump) full() bool { return p.late.Load() && len(p.written) == 0 }

// write leaves a result that comes late to the next call, which has the same bytes.
func (p *pump) write(parts [][]byte) (int, error) {
	if late := p.late.Swap(false); !late {
		p.start <- slices.Clone(parts)
	}
	select {
	case r := <-p.written:
		return r.n, r.err
	case <-time.After(p.roomTime):
		p.late.Store(true)
		p.announce() // The result may have come just now.
		return 0, nil
	}
}

func (p *pump) disarm() {}

func (p *pump) arm() (pending bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.input) > 0 || p.readErr != nil
}

func (p *pump) announce() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

func (p *pump) watch(ctx context.Context, ready func()) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { p.readAll(ctx) })
	running.Go(func() { p.writeAll(ctx) })
	for {
		select {
		case <-p.changed:
			ready()
		case <-ctx.Done():
			return
		}
	}
}

func (p *pump) readAll(ctx context.Context) {
	for buffer := make([]byte, 64<<10); ; {
		n, err := p.conn.Read(buffer)
		p.mu.Lock()
		p.input, p.readErr = buffer[:n], err
		p.mu.Unlock()
		p.announce()
		if err != nil {
			return
		}
		select {
		case <-p.drained:
		case <-ctx.Done():
			return
		}
	}
}

func (p *pump) writeAll(ctx context.Context) {
	for {
		select {
		case b := <-p.start:
			n, err := b.WriteTo(p.conn)
			p.written <- writeResult{int(n), err}
			if p.late.Load() {
				p.announce()
			}
		case <-ctx.Done():
			return
		}
	}
}
