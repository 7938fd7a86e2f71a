package rdmanet

import (
	"cmp"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

const roleVariable = "RDMANET_TEST_ROLE"

// roles are what a child process can be asked to do.
var roles = map[string]func(args []string) error{}

func TestMain(m *testing.M) {
	if args := strings.Fields(os.Getenv(roleVariable)); len(args) > 0 {
		if err := roles[args[0]](args[1:]); err != nil {
			log.Fatal(err)
		}
		os.Exit(0)
	}
	testnet.Main(m)
}

// child returns a command that plays a role. The test's end kills it.
func child(t *testing.T, role ...string) *exec.Cmd {
	cmd := exec.CommandContext(testnet.Context(t), os.Args[0])
	cmd.Env = append(os.Environ(), roleVariable+"="+strings.Join(role, " "), "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	return cmd
}

// each runs test on every transport, and also with credits on those that need none.
func each(t *testing.T, test func(*testing.T, *testnet.Net)) {
	testnet.Each(t, test)
	for _, transport := range testnet.Transports {
		if transport.Name == "iwarp" {
			t.Run("iwarp with credits", func(t *testing.T) {
				n := transport.Net(t)
				n.Driver = &nic{Driver: n.Driver}
				test(t, n)
			})
		}
	}
}

// eachCarrier runs test on the transports that need no credits.
func eachCarrier(t *testing.T, test func(*testing.T, *testnet.Net)) {
	for _, transport := range testnet.Transports {
		if transport.Name == "iwarp" || transport.Name == "shm" || transport.Name == "auto:tcp" || transport.Name == "mux+iwarp" {
			t.Run(transport.Name, func(t *testing.T) { test(t, transport.Net(t)) })
		}
	}
}

// link is a listener, and a provider from which to dial it.
type link struct {
	client, server *endpoint.Provider
	listener       net.Listener
}

func newLink(t testing.TB, n *testnet.Net, config ListenConfig) link {
	t.Helper()
	k := link{client: n.Provider(t, endpoint.Config{}), server: n.Provider(t, endpoint.Config{})}
	var err error
	k.listener, err = config.Listen(k.server, n.AnyPort())
	require.NoError(t, err)
	t.Cleanup(func() { _ = k.listener.Close() })
	return k
}

func (k link) addr() string { return k.listener.Addr().String() }

func (k link) dial(t testing.TB, data []byte) (net.Conn, error) {
	return (&Dialer{PrivateData: data}).Dial(testnet.Context(t), k.client, k.addr())
}

func (k link) accept(t testing.TB) *Conn {
	t.Helper()
	c, err := k.listener.Accept()
	require.NoError(t, err)
	return c.(*Conn)
}

func (k link) connect(t testing.TB) (dialed, accepted *Conn) {
	t.Helper()
	c, err := k.dial(t, nil)
	require.NoError(t, err)
	return c.(*Conn), k.accept(t)
}

// pipe returns a connection on which a call fails instead of hanging.
func pipe(t testing.TB, n *testnet.Net) (k link, dialed, accepted *Conn) {
	t.Helper()
	k = newLink(t, n, ListenConfig{})
	dialed, accepted = k.connect(t)
	require.NoError(t, dialed.SetDeadline(time.Now().Add(testnet.Patience)))
	require.NoError(t, accepted.SetDeadline(time.Now().Add(testnet.Patience)))
	return k, dialed, accepted
}

// rawClient completes the handshake by hand, and returns both ends.
func (k link) rawClient(t testing.TB, request string) (*endpoint.Endpoint, *Conn) {
	t.Helper()
	ep, err := k.client.NewEndpoint()
	require.NoError(t, err)
	for range 4 * minDepth {
		ep.Recv(make([]byte, smallFrame))
	}
	require.NoError(t, ep.Connect(k.addr(), params([]byte(request))).Wait(testnet.Context(t)))
	return ep, k.accept(t)
}

const emptyRequest, bareRequest = "wvnc\x02\x01\x00\x00", "wvnc\x02\x06\x00\x00"

func simNet(t testing.TB) *testnet.Net {
	return &testnet.Net{Driver: testnet.Fabric(t, sim.Config{}), Host: "127.0.0.1"}
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func write(t testing.TB, c net.Conn, b []byte) {
	t.Helper()
	_, err := c.Write(b)
	require.NoError(t, err)
}

func expectStream(t *testing.T, c net.Conn, want string, end error) {
	t.Helper()
	got, err := io.ReadAll(c)
	assert.True(t, want == string(got), "read %d bytes, and %d were written: %.40q", len(got), len(want), got)
	assert.ErrorIs(t, err, end)
}

// nic makes a transport more like a device: longer transfers need registered memory, the
// connections that it dials need credits, and their Sends can be held up.
type nic struct {
	cm.Driver
	depth         int
	registrations atomic.Int64

	mu      sync.Mutex
	holding bool
	held    []heldSend
}

type heldSend struct {
	id cm.ID
	op *cm.Op
}

func nicNet(t testing.TB) (*nic, *testnet.Net) {
	n := simNet(t)
	d := &nic{Driver: n.Driver}
	n.Driver = d
	return d, n
}

// hold starts or stops holding up the Sends of dialed connections.
func (d *nic) hold(holding bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.held {
		if err := s.id.Post(s.op); err != nil {
			s.op.Done.Complete(0, err)
		}
	}
	d.holding, d.held = holding, nil
}

func (d *nic) Open(options cm.Options) (cm.Transport, error) {
	t, err := d.Driver.Open(options)
	return nicTransport{t, d}, err
}

type nicTransport struct {
	cm.Transport
	nic *nic
}

func (t nicTransport) Limits() cm.Limits {
	limits := t.Transport.Limits()
	limits.PostsAll = false
	limits.MaxUnregistered, limits.QueueDepth = 4096, cmp.Or(t.nic.depth, 500)
	return limits
}

func (t nicTransport) Register(b []byte, access cm.Access) (cm.Registration, error) {
	t.nic.registrations.Add(1)
	return t.Transport.Register(b, access)
}

func (t nicTransport) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := t.Transport.NewID(sink)
	return nicID{streamless{id}, t.nic}, err
}

type nicID struct {
	cm.ID
	nic *nic
}

func (id nicID) Post(op *cm.Op) error {
	id.nic.mu.Lock()
	defer id.nic.mu.Unlock()
	if op.Kind != cm.OpSend || !id.nic.holding {
		return id.ID.Post(op)
	}
	id.nic.held = append(id.nic.held, heldSend{id.ID, op})
	return nil
}

func (id nicID) Disconnect(cause error) {
	id.ID.Disconnect(cause)
	id.nic.hold(false) // fails the held Sends
}

func (id nicID) Destroy() {
	id.Disconnect(nil)
	id.ID.Destroy()
}

// streamless is an id that needs credits, like a device's.
type streamless struct{ cm.ID }

func (streamless) RecvStream(cm.Inbox) (cm.Stream, error) { return nil, errors.ErrUnsupported }
