package auto

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// The directions of a proxy.
const toServer, toClient = 0, 1

// proxy is a relay that a test can make fail.
type proxy struct {
	addr                string
	accepted, forwarded atomic.Int64

	mu    sync.Mutex
	to    string
	pipes map[*pipe]struct{}
	plan  func(*pipe) // prepares each new one, unless it is nil
}

// pipe is one client's connections. Its other fields are guarded by proxy.mu, and are by direction.
type pipe struct {
	ends    [2]*net.TCPConn
	flipIn  [2]int  // a bit of the byte that is so far from the next is flipped, unless this is negative
	reads   [2]int  // how many more are forwarded before it falls silent, unless this is negative
	swallow [2]bool // it has dropped something
}

func newProxy(t *testing.T, to string) *proxy {
	p := &proxy{to: to, pipes: make(map[*pipe]struct{})}
	p.addr = mockServer(t, p.serve)
	t.Cleanup(func() {
		p.leadTo("")
		p.each((*pipe).close)
	})
	return p
}

// leadTo takes an empty address for closing each new client.
func (p *proxy) leadTo(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.to = addr
}

func (p *proxy) prepare(plan func(*pipe)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.plan = plan
}

func (p *proxy) each(fault func(*pipe)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for c := range p.pipes {
		fault(c)
	}
}

func (p *proxy) has(match func(*pipe) bool) (found bool) {
	p.each(func(c *pipe) { found = found || match(c) })
	return found
}

func (c *pipe) close() {
	for _, end := range c.ends {
		_ = end.Close()
	}
}

func (c *pipe) reset() {
	for _, end := range c.ends {
		_ = end.SetLinger(0)
	}
	c.close()
}

func (c *pipe) silence() { c.reads = [2]int{} }

// open returns nil if there is no server.
func (p *proxy) open(client net.Conn) *pipe {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accepted.Add(1)
	if p.to == "" {
		return nil
	}
	server, err := net.Dial("tcp", p.to)
	if err != nil {
		return nil
	}
	c := &pipe{ends: [2]*net.TCPConn{client.(*net.TCPConn), server.(*net.TCPConn)}, flipIn: [2]int{-1, -1}, reads: [2]int{-1, -1}}
	if p.plan != nil {
		p.plan(c)
	}
	p.pipes[c] = struct{}{}
	return c
}

func (p *proxy) serve(client net.Conn) {
	c := p.open(client)
	if c == nil {
		return
	}
	var back sync.WaitGroup
	back.Go(func() { p.forward(c, toClient) })
	p.forward(c, toServer)
	back.Wait()
	c.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pipes, c)
}

// forward passes on the end of a connection too, unless it is silent.
func (p *proxy) forward(c *pipe, direction int) {
	from, to := c.ends[direction], c.ends[1-direction]
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if passes := p.tamper(c, direction, buffer[:n]); passes {
			_, _ = to.Write(buffer[:n]) // The other direction notices a failure.
			if err != nil {
				_ = to.CloseWrite()
			}
		}
		if err != nil {
			return
		}
	}
}

func (p *proxy) tamper(c *pipe, direction int, b []byte) (passes bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.reads[direction] == 0 {
		c.swallow[direction] = true
		return false
	}
	if at := c.flipIn[direction]; at >= 0 && at < len(b) {
		b[at] ^= 1 << (at % 8)
	}
	c.flipIn[direction] -= len(b)
	c.reads[direction]--
	p.forwarded.Add(int64(len(b)))
	return true
}
