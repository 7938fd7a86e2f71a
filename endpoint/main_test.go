// Tests named TestNet run on every transport, so -run '^TestNet/iwarp' selects one.
// Those named TestSim need sim's clock or its faults, or check only what this package adds
// to a transport. What the contract promises of a transport is checked by package cmtest.
package endpoint_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m) }

var (
	defaults endpoint.Config
	noData   cm.Params
)

func newEndpoint(t *testing.T, p *endpoint.Provider) *endpoint.Endpoint {
	t.Helper()
	ep, err := p.NewEndpoint()
	require.NoError(t, err)
	return ep
}

// call starts a Connect from a new endpoint.
func call(t *testing.T, p *endpoint.Provider, l *endpoint.Listener) (*endpoint.Endpoint, *irp.Request) {
	t.Helper()
	ep := newEndpoint(t, p)
	return ep, ep.Connect(l.Addr().String(), noData)
}

func getRequest(t *testing.T, l *endpoint.Listener) *endpoint.Endpoint {
	t.Helper()
	ep, err := l.GetRequest(testnet.Context(t))
	require.NoError(t, err)
	return ep
}

func register(t *testing.T, p *endpoint.Provider, b []byte, access cm.Access) *endpoint.Region {
	t.Helper()
	r, err := p.Register(b, access)
	require.NoError(t, err)
	return r
}

// receive fails the test if nothing comes.
func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(testnet.Patience):
		t.Fatal("timed out")
	}
	return v
}

// result waits for req without ever cancelling it, which would hide a hang.
func result(t *testing.T, req *irp.Request) error {
	t.Helper()
	receive(t, req.Done())
	return req.Err()
}

func succeed(t *testing.T, reqs ...*irp.Request) {
	t.Helper()
	for _, req := range reqs {
		require.NoError(t, result(t, req))
	}
}

// tell moves one message. That also shows that earlier Writes are in place.
func tell(t *testing.T, from, to *endpoint.Endpoint) {
	t.Helper()
	b := make([]byte, 8)
	in := to.Recv(b)
	succeed(t, from.Send([]byte("hello")), in)
	require.Equal(t, "hello", string(b[:in.N()]))
}

// background runs f on a goroutine, and returns a channel that closes after it.
func background(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

func together(fs ...func()) {
	var wg sync.WaitGroup
	for _, f := range fs {
		wg.Go(f)
	}
	wg.Wait()
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, testnet.Patience, time.Millisecond, what)
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// pattern returns n bytes that depend on seed.
func pattern(n int, seed byte) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// same compares bytes, without printing megabytes of them.
func same(t *testing.T, want, got []byte) {
	t.Helper()
	if !bytes.Equal(want, got) {
		t.Fatalf("got %d bytes %.16x, want %d bytes %.16x", len(got), got, len(want), want)
	}
}

// asReceived returns private data as the peer sees it.
func asReceived(p *endpoint.Provider, data []byte, limit int) []byte {
	if !p.Limits().PadsData {
		return data
	}
	return append(bytes.Clone(data), make([]byte, limit-len(data))...)
}

// faulted checks the reason for which a connection has ended, unless p's transport hides it.
func faulted(t *testing.T, p *endpoint.Provider, err, reason error) {
	t.Helper()
	if !p.Limits().HidesFaults {
		require.ErrorIs(t, err, reason)
	}
}

// names checks that err names the operation and the address.
func names(t *testing.T, err error, op, addr string) {
	t.Helper()
	var opErr *net.OpError
	require.ErrorAs(t, err, &opErr)
	assert.Equal(t, op, opErr.Op)
	assert.ErrorContains(t, err, addr)
}
