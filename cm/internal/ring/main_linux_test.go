package ring

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/internal/ring/segment"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/irp"
)

var long = flag.Bool("long", false, "run the test of corruption at full size")

const patience = time.Minute

var someAddr = &hostport.Addr{Net: "ring", Host: "127.0.0.1", Port: 1}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}

// newWires returns both sides of a ring, and a third attachment that lasts as long as the test.
func newWires(t *testing.T) (wires [2]*wire, view *segment.Segment) {
	fd, sockets := must(Create()), must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	for side, socket := range sockets {
		file := os.NewFile(uintptr(socket), "")
		wires[side] = must(Attach(must(net.FileConn(file)).(*net.UnixConn), fd, Side(side), someAddr, someAddr)).(*wire)
		require.NoError(t, file.Close())
	}
	view = must(segment.Attach(fd, headerSize, 2*laneSize))
	t.Cleanup(func() { assert.NoError(t, view.Detach()) })
	require.NoError(t, unix.Close(fd))
	return wires, view
}

// tap is a wire that a test can step into.
type tap struct {
	*wire
	before  atomic.Pointer[func(*wire)] // runs under the link's lock, before Room and Input
	deaf    atomic.Bool                 // it has no input
	wasFull atomic.Bool
}

func (w *tap) step() {
	if f := w.before.Load(); f != nil {
		(*f)(w.wire)
	}
}

func (w *tap) Room(n int) []byte {
	w.step()
	room := w.wire.Room(n)
	if room == nil {
		w.wasFull.Store(true)
	}
	return room
}

func (w *tap) Input(need int, mu *sync.Mutex) ([]byte, error) {
	if w.deaf.Load() {
		return nil, nil
	}
	w.step()
	return w.wire.Input(need, mu)
}

func (w *tap) Arm() bool { return w.wire.Arm() && !w.deaf.Load() }

// carrier is a driver whose links are the rings that the test gives it.
type carrier struct {
	link.Carrier // for Bind, which is not used
	door         link.Door
	rings        chan [2]*tap
}

func (c *carrier) Open(options cm.Options) (cm.Transport, error) {
	return link.Open(link.Config{Carrier: c, Network: "ring", MaxConnections: 100, MaxLinks: 100, IdleTimeout: time.Hour}, options), nil
}

func (c *carrier) Close() error { return nil }

func (c *carrier) Listen(_ string, door link.Door) (cm.Listener, error) {
	c.door = door
	return link.Accept(someAddr, nil, nil), nil
}

func (c *carrier) Dial(context.Context, link.Target) (link.Wire, error) {
	select {
	case taps := <-c.rings:
		c.door.Take(nil, func(_ context.Context, admit func() error) (link.Wire, error) { return taps[Server], admit() })
		return taps[Client], nil
	default:
		return nil, cm.ErrRefused
	}
}

// server has a link to each of its clients.
type server struct {
	carrier  *carrier
	listener *endpoint.Listener
}

func (c *carrier) provider(t *testing.T) *endpoint.Provider {
	p := must(endpoint.Open(c, endpoint.Config{ConnectTimeout: patience}))
	t.Cleanup(func() {
		if err := p.Close(); !errors.Is(err, cm.ErrUndelivered) {
			assert.NoError(t, err)
		}
	})
	return p
}

func newServer(t *testing.T) server {
	c := &carrier{rings: make(chan [2]*tap, 1)}
	return server{c, must(c.provider(t).Listen(someAddr.String()))}
}

// rig is one link, with two connections. Its arrays have an entry for each [Side].
type rig struct {
	server
	client      *endpoint.Provider
	taps        [2]*tap
	ends, other [2]*endpoint.Endpoint
	view        *segment.Segment
}

// newRig lets prepare see each wire before its link does.
func (s server) newRig(t *testing.T, prepare ...func(*wire)) *rig {
	wires, view := newWires(t)
	r := &rig{server: s, client: s.carrier.provider(t), view: view}
	for side, w := range wires {
		for _, f := range prepare {
			f(w)
		}
		r.taps[side] = &tap{wire: w}
	}
	s.carrier.rings <- r.taps
	r.ends, r.other = r.connect(t), r.connect(t)
	return r
}

func (r *rig) connect(t *testing.T) [2]*endpoint.Endpoint {
	active := must(r.client.NewEndpoint())
	connect := active.Connect(someAddr.String(), cm.Params{})
	passive := must(r.listener.GetRequest(patient(t)))
	require.NoError(t, irp.WaitAll(patient(t), passive.Accept(cm.Params{}), connect))
	return [2]*endpoint.Endpoint{active, passive}
}

// exchange sends data both ways at once.
func exchange(ctx context.Context, ends [2]*endpoint.Endpoint, data []byte) error {
	a, b := make([]byte, len(data)), make([]byte, len(data))
	err := irp.WaitAll(ctx, ends[0].Recv(a), ends[1].Recv(b), ends[0].Send(data), ends[1].Send(data))
	if err == nil && (string(a) != string(data) || string(b) != string(data)) {
		return errWrongData
	}
	return err
}

var errWrongData = errors.New("wrong data")
