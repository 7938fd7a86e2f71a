package auto

import (
	"context"
	"net"
	"sync"
)

// pump is a socket for any system. Two goroutines make the calls of package net that wait.
type pump struct {
	conn    net.Conn
	drained chan struct{}
	start   chan []byte

	mu       sync.Mutex
	input    []byte
	readErr  error
	writing  bool
	written  int // and not yet reported
	writeErr error
}

func newPump(conn net.Conn) *pump {
	return &pump{conn: conn, drained: make(chan struct{}, 1), start: make(chan []byte, 1)}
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

func (p *pump) gathers() bool { return false }

func (p *pump) full() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.writing
}

// write starts to write b, and the next call reports how that went.
func (p *pump) write(b, _, _ []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.written
	if n == 0 && p.writeErr == nil {
		p.writing = true
		p.start <- b
	}
	p.written = 0
	return n, p.writeErr
}

func (p *pump) setPolled(bool) {}

func (p *pump) watch(ctx context.Context, ready func()) {
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() { p.writeAll(ctx, ready) })
	for buffer := make([]byte, 64<<10); ; {
		n, err := p.conn.Read(buffer)
		p.mu.Lock()
		p.input, p.readErr = buffer[:n], err
		p.mu.Unlock()
		ready()
		if err != nil {
			<-ctx.Done()
			return
		}
		select {
		case <-p.drained:
		case <-ctx.Done():
			return
		}
	}
}

func (p *pump) writeAll(ctx context.Context, ready func()) {
	for {
		select {
		case b := <-p.start:
			n, err := p.conn.Write(b)
			p.mu.Lock()
			p.writing, p.written, p.writeErr = false, n, err
			p.mu.Unlock()
			ready()
		case <-ctx.Done():
			return
		}
	}
}
