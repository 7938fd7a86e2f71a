package link

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/hostport"
)

// path is what lies between the ends of each wire, in each direction.
type path struct {
	delay time.Duration
	rate  int // bytes a second, or 0 for no limit
	// buffer is how many bytes may have left and not been read, as in the two kernels of a socket.
	buffer int
}

// network is a [Carrier] in memory, whose wires behave like TCP. One lock guards it and all its wires.
type network struct {
	mu    sync.Mutex
	path  path
	doors map[netip.AddrPort]Door
	names map[string]netip.Addr
	// slowNames keeps the resolver from answering.
	slowNames bool
	dialled   []*mockWire // the clients' ends
}

func (n *network) locked(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

func (n *network) lookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	n.mu.Lock()
	ip, slow := n.names[host], n.slowNames
	n.mu.Unlock()
	if slow {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return []netip.Addr{ip}, nil
}

func (n *network) Dial(ctx context.Context, target Target) (Wire, error) {
	to := target.Addr
	host, port, _ := hostport.Split(to)
	n.mu.Lock()
	ip, err := netip.ParseAddr(host)
	if err != nil {
		ip = n.names[host]
	}
	addr := netip.AddrPortFrom(ip, port)
	door := n.doors[addr]
	if door == nil {
		n.mu.Unlock()
		return nil, cmerr.ErrNoListener
	}
	client := &mockWire{n: n, wake: make(chan struct{}, 1), addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1000 + len(n.dialled)}}
	server := &mockWire{n: n, wake: make(chan struct{}, 1), addr: net.TCPAddrFromAddrPort(addr), peer: client}
	client.peer, n.dialled = server, append(n.dialled, client)
	n.mu.Unlock()

	admitted := make(chan error, 1)
	door.Take(client.addr, func(_ context.Context, admit func() error) (Wire, error) {
		err := admit()
		admitted <- err
		return server, err
	})
	select {
	case err = <-admitted:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		_, _ = client.Close()
		return nil, err
	}
	return client, nil
}

type mockListener struct {
	n    *network
	addr netip.AddrPort
}

func (n *network) Listen(addr string, door Door) (cm.Listener, error) {
	ln := mockListener{n, netip.MustParseAddrPort(addr)}
	n.locked(func() { n.doors[ln.addr] = door })
	return ln, nil
}

func (ln mockListener) Addr() net.Addr { return net.TCPAddrFromAddrPort(ln.addr) }
func (ln mockListener) Destroy()       { ln.n.locked(func() { delete(ln.n.doors, ln.addr) }) }

func (*network) Bind(addr string) (net.Addr, func(), error) {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(addr)), func() {}, nil
}

func (*network) Close() error { return nil }

// packet is the bytes of one Flush, or a part of them.
type packet struct {
	bytes   []byte
	arrives time.Time
}

const packetSize, maxFilling = 16 << 10, 256 << 10

// mockWire is one end of a wire.
type mockWire struct {
	n    *network
	peer *mockWire
	addr net.Addr
	wake chan struct{}

	filling, input []byte // these two are guarded by the link's lock

	written   uint64
	packets   []packet // that have left this end, and are not read
	unread    int      // their bytes
	busyUntil time.Time
	stopped   bool // its process reads and writes nothing
	closed    bool
	ended     bool // its output has
	calls     int  // of Input
}

func (w *mockWire) rouse() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *mockWire) setStopped(stopped bool) {
	w.n.locked(func() { w.stopped = stopped })
	w.rouse()
}

func (w *mockWire) Traits() Traits {
	return Traits{Local: w.addr, Remote: w.peer.addr, MaxPayload: MaxPayload, Prompt: true, Checked: true, Stream: true, Resets: true}
}

func (w *mockWire) Room(n int) []byte {
	at := len(w.filling)
	if at >= maxFilling {
		return nil
	}
	w.filling = slices.Grow(w.filling, n)
	return w.filling[at : at+n]
}

func (w *mockWire) Commit(size int) { w.filling = w.filling[:len(w.filling)+size] }

func (w *mockWire) Flush(mu *sync.Mutex) uint64 {
	w.filling = w.filling[w.write(w.filling):]
	written := w.written
	mu.Unlock() // as a real wire does
	defer mu.Lock()
	return written
}

// write returns how much the path has taken.
func (w *mockWire) write(b []byte) (taken int) {
	w.n.mu.Lock()
	defer w.n.mu.Unlock()
	p := w.n.path
	for !w.stopped && taken < len(b) && w.unread < p.buffer {
		n := min(len(b)-taken, p.buffer-w.unread, packetSize)
		if now := time.Now(); w.busyUntil.Before(now) {
			w.busyUntil = now
		}
		if p.rate > 0 {
			w.busyUntil = w.busyUntil.Add(time.Duration(n) * time.Second / time.Duration(p.rate))
		}
		arrives := w.busyUntil.Add(p.delay)
		w.packets = append(w.packets, packet{slices.Clone(b[taken : taken+n]), arrives})
		w.unread, w.written, taken = w.unread+n, w.written+uint64(n), taken+n
		if wait := time.Until(arrives); wait > 0 {
			time.AfterFunc(wait, w.peer.rouse)
		} else {
			w.peer.rouse()
		}
	}
	return taken
}

func (w *mockWire) Input(need int, _ *sync.Mutex) ([]byte, error) {
	w.n.mu.Lock()
	defer w.n.mu.Unlock()
	w.calls++
	from, before := w.peer, len(w.input)
	if before >= need {
		return w.input, nil
	}
	for !w.stopped && len(from.packets) > 0 && time.Until(from.packets[0].arrives) <= 0 {
		if from.unread >= w.n.path.buffer {
			from.rouse()
		}
		w.input = append(w.input, from.packets[0].bytes...)
		from.unread, from.packets = from.unread-len(from.packets[0].bytes), from.packets[1:]
	}
	switch {
	case len(w.input) > before:
		return w.input, nil
	case (from.closed || from.ended) && len(from.packets) == 0 && !w.stopped:
		return nil, ErrPeerGone
	}
	return nil, nil
}

func (w *mockWire) Consume(n int) { w.input = w.input[n:] }

func (w *mockWire) Watch(ctx context.Context, ready func()) {
	for ctx.Err() == nil {
		ready()
		select {
		case <-w.wake:
		case <-ctx.Done():
		}
	}
}

func (*mockWire) Disarm()             {}
func (*mockWire) Arm() bool           { return false }
func (*mockWire) Tend() (bool, error) { return false, nil }

func (w *mockWire) Unconfirmed() (n int) {
	w.n.mu.Lock()
	defer w.n.mu.Unlock()
	for _, p := range w.packets {
		if time.Until(p.arrives) > 0 {
			n += len(p.bytes)
		}
	}
	return n
}

func (w *mockWire) closeWrite() {
	w.n.locked(func() { w.ended = true })
	w.peer.rouse()
}

func (w *mockWire) Close() (Reach, error) {
	w.n.mu.Lock()
	defer w.n.mu.Unlock()
	w.closed = true
	w.peer.rouse()
	return Reach{Most: w.written}, nil
}
