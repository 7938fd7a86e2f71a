package link_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/cmwire"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// rig is a client and a server with a fake clock, whose link is on simulated devices and can change its wire, as auto's can.
type rig struct {
	*testing.T
	ctx            context.Context
	fabric         *sim.Fabric
	client, server *side
	listener       *endpoint.Listener
	arrivals       chan link.Wire // the server's further wires

	mu     sync.Mutex
	onCall func() // runs before each call to a device
}

// side is a provider, its carrier and the driver of both.
type side struct {
	*endpoint.Provider
	rig *rig
	nic *nic
}

// model says how a rig's devices differ from sim's.
type model struct {
	seed       uint64
	noWindows  bool
	writesLate bool // the planted fault: it writes to a Read's buffer once more, after the completion
	oldServer  bool // its hello lacks the feature
}

const linkAddr, wireAddr = "server:1", "server:2"

func inRig(t *testing.T, m model, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, ctx: testnet.Context(t), fabric: testnet.Fabric(t, sim.Config{Seed: m.seed}), arrivals: make(chan link.Wire, 16)}
		t.Cleanup(func() { assert.Zero(t, r.fabric.Stats().IDs) })
		r.server, r.client = r.newSide(m), r.newSide(m)
		r.listener = must(r.server.Listen(linkAddr))
		test(r)
		r.fabric.Clear()
		time.Sleep(time.Second) // A change of wire ends.
	})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (r *rig) newSide(m model) *side {
	s := &side{rig: r, nic: &nic{model: m, rig: r, device: r.fabric.NewDevice()}}
	s.Provider = (&testnet.Net{Driver: s, MayLose: true}).Provider(r, endpoint.Config{Workers: 1})
	return s
}

func (s *side) Open(options cm.Options) (cm.Transport, error) {
	return link.Open(link.Config{
		Carrier: resumable{must(cmwire.Open(s.nic, options)), s.rig}, Network: "rig", PrivateData: 508,
		MaxConnections: 1 << 20, MaxLinks: 16, MinUnused: time.Second, IdleTimeout: time.Minute,
	}, options), nil
}

func (r *rig) connect() (active, passive *endpoint.Endpoint) {
	return testnet.Connect(r, r.client.Provider, r.listener)
}

func (r *rig) await(reqs ...*irp.Request) {
	r.Helper()
	require.NoError(r, irp.WaitAll(r.ctx, reqs...))
}

// works checks that a message gets through each way.
func (r *rig) works(a, b *endpoint.Endpoint) {
	r.Helper()
	r.await(a.Send([]byte{1}), b.Recv(make([]byte, 1)), b.Send([]byte{2}), a.Recv(make([]byte, 1)))
}

// cut breaks the wire.
func (r *rig) cut() { r.client.nic.device.Partition(nil).Clear() }

func (r *rig) setOnCall(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onCall = f
}

func (r *rig) call() {
	r.mu.Lock()
	f := r.onCall
	r.mu.Unlock()
	if f != nil {
		f()
	}
}

func (s *side) region(b []byte, access cm.Access) *endpoint.Region {
	return must(s.Register(b, access))
}

func (s *side) links() cm.Links { return s.Stats().Links }

// noise has no byte that is 0 or poison.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	for i := range b {
		b[i] = b[i]&0x7f | 1
	}
	return b
})

const poison = 0xee

func someNoise(n int) []byte { return slices.Clone(noise()[:n]) }

// resumable is a carrier for one link, whose client dials wireAddr whenever it has no wire.
type resumable struct {
	*cmwire.Carrier
	rig *rig
}

func (c resumable) first(w link.Wire, session link.Session) link.Wire {
	return &link.First{Wire: w, Path: rigPath, Session: session, Local: w.Traits().Local, Remote: w.Traits().Remote}
}

var rigPath = link.Path{Kind: link.PathRDMA, Name: "sim"}

func (c resumable) Dial(ctx context.Context, to link.Target) (link.Wire, error) {
	w, err := c.Carrier.Dial(ctx, to)
	if err != nil {
		return nil, err
	}
	return c.first(w, redialer{resumable: c}), nil
}

func (c resumable) Listen(addr string, door link.Door) (cm.Listener, error) {
	further := must(c.ListenForLinks(wireAddr, door, func([]byte) ([]byte, func(link.Wire) error, error) {
		return nil, func(w link.Wire) error {
			if w != nil {
				c.rig.arrivals <- w
			}
			return nil
		}, nil
	}))
	return listeners{must(c.Carrier.Listen(addr, firstDoor{door, c})), further}, nil
}

func (c resumable) Close() error {
	for len(c.rig.arrivals) > 0 {
		_, _ = (<-c.rig.arrivals).Close()
	}
	return c.Carrier.Close()
}

func (resumable) Patience(error, time.Duration) time.Duration { return 15 * time.Second }
func (resumable) Moving() bool                                { return false }

// Run is the server's session.
func (c resumable) Run(ctx context.Context, s *link.Switch) {
	for {
		select {
		case w := <-c.rig.arrivals:
			s.Replace(w, rigPath)
		case <-ctx.Done():
			return
		}
	}
}

type redialer struct{ resumable }

func (c redialer) Run(ctx context.Context, s *link.Switch) {
	for {
		select {
		case <-s.Stirred():
		case <-ctx.Done():
			return
		}
		if silent, cause := s.Trouble(); silent || cause == nil {
			continue
		}
		if w, err := c.redial(ctx); err != nil {
			s.Fail(err)
		} else {
			s.Replace(w, rigPath)
		}
	}
}

// redial outlasts the partition of a cut, during which no time passes.
func (c redialer) redial(ctx context.Context) (link.Wire, error) {
	time.Sleep(time.Microsecond)
	return c.Attach(ctx, link.Target{Addr: wireAddr}, []byte{1}, func([]byte) error { return nil })
}

type listeners struct {
	cm.Listener
	further cm.Listener
}

func (l listeners) Destroy() {
	l.Listener.Destroy()
	l.further.Destroy()
}

type firstDoor struct {
	link.Door
	carrier resumable
}

func (d firstDoor) Take(remote net.Addr, answer link.Answer) {
	d.Door.Take(remote, func(ctx context.Context, admit func() error) (link.Wire, error) {
		w, err := answer(ctx, admit)
		if err != nil {
			return nil, err
		}
		return d.carrier.first(w, d.carrier), nil
	})
}

// nic is a simulated device that tells the rig of its calls, and knows what memory it has.
type nic struct {
	cm.Transport
	model
	rig    *rig
	device *sim.Device

	mu         sync.Mutex
	registered map[*pin][]byte
	// meddle, if set, may change a Read or Write before the device gets it.
	meddle func(id cm.ID, op *cm.Op)
}

func (n *nic) Open(options cm.Options) (_ cm.Transport, err error) {
	n.registered = make(map[*pin][]byte)
	n.Transport, err = n.device.Open(options)
	return n, err
}

func (n *nic) Limits() cm.Limits {
	l := n.Transport.Limits()
	l.Grants, l.MaxMessage = !n.noWindows, link.MinDirect // So a transfer has several pieces, although it is short.
	return l
}

// has reports whether the device has a registration of any of b.
func (n *nic) has(b []byte) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, other := range n.registered {
		// Slices of one array end in the same place when they are extended.
		if &other[:cap(other)][cap(other)-1] == &b[:cap(b)][cap(b)-1] {
			return true
		}
	}
	return false
}

type pin struct {
	cm.Registration
	nic *nic
}

func (n *nic) Register(b []byte, access cm.Access) (cm.Registration, error) {
	n.rig.call()
	inner, err := n.Transport.Register(b, access)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	p := &pin{inner, n}
	n.registered[p] = b
	return p, nil
}

func (p *pin) Close() error {
	p.nic.rig.call()
	err := p.Registration.Close()
	p.nic.mu.Lock()
	defer p.nic.mu.Unlock()
	delete(p.nic.registered, p)
	return err
}

func (n *nic) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := n.Transport.NewID(sink)
	return nicID{id, n}, err
}

func (n *nic) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	return n.Transport.Listen(addr, nicSink{sink, n})
}

type nicSink struct {
	cm.ListenSink
	nic *nic
}

// featureByte is where a hello has its lowest feature bits.
const featureByte = 11

func (s nicSink) Request(id cm.ID, e cm.Event) cm.Sink {
	if s.nic.oldServer {
		e.Data[featureByte] = 0
	}
	return s.ListenSink.Request(nicID{id, s.nic}, e)
}

type nicID struct {
	cm.ID
	nic *nic
}

func (id nicID) Accept(p cm.Params) error {
	if id.nic.oldServer {
		p.PrivateData[featureByte] = 0
	}
	return id.ID.Accept(p)
}

func (id nicID) Post(op *cm.Op) error {
	if op.Kind != cm.OpRecv {
		id.nic.rig.call()
	}
	if (op.Kind == cm.OpRead || op.Kind == cm.OpWrite) && id.nic.meddle != nil {
		id.nic.meddle(id.ID, op)
	}
	if id.nic.writesLate && op.Kind == cm.OpRead {
		op.Done = lateWriter{op.Done, op.Buf}
	}
	return id.ID.Post(op)
}

type lateWriter struct {
	cm.Completer
	buf []byte
}

func (w lateWriter) Complete(n int, err error) {
	time.AfterFunc(time.Millisecond, func() { unwatchedWrite(w.buf) })
	w.Completer.Complete(n, err)
}

// unwatchedWrite leaves it to the test to notice.
//
//go:norace
func unwatchedWrite(b []byte) { b[0] = 1 }

func (id nicID) Grant(memory cm.Registration, b []byte, access cm.Access) (cm.Window, error) {
	if id.nic.noWindows {
		return nil, errors.ErrUnsupported
	}
	id.nic.rig.call()
	w, err := id.ID.Grant(memory.(*pin).Registration, b, access)
	return nicWindow{w, id.nic}, err
}

type nicWindow struct {
	cm.Window
	nic *nic
}

func (w nicWindow) Close() error {
	w.nic.rig.call()
	return w.Window.Close()
}
