package cmtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// suite is one test, with its two transports.
type suite struct {
	*testing.T
	Config
	limits         cm.Limits
	client, server *device

	// Sinks record breaches instead of failing the test, which a faulty transport
	// may have outlived.
	mu       sync.Mutex
	breaches []error
}

// run runs a subtest on fresh transports.
func (s *suite) run(name string, test func(*suite)) {
	s.Run(name, func(t *testing.T) {
		sub := &suite{T: t, Config: s.Config}
		t.Cleanup(func() {
			sub.mu.Lock()
			defer sub.mu.Unlock()
			assert.NoError(t, errors.Join(sub.breaches...))
		})
		sub.client, sub.server = sub.open(), sub.open()
		sub.limits = sub.client.Limits()
		// Ids go first and together: a kernel may hold one's Destroy for the other's.
		t.Cleanup(func() { together(sub.client.destroyIDs, sub.server.destroyIDs) })
		test(sub)
	})
}

func (s *suite) breach(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.breaches) < 10 {
		s.breaches = append(s.breaches, fmt.Errorf(format, args...))
	}
}

func (s *suite) anyPort() string { return net.JoinHostPort(s.Host, "0") }

// padded returns private data as the peer sees it.
func (s *suite) padded(data []byte, limit int) []byte {
	if !s.limits.PadsData {
		return data
	}
	return append(bytes.Clone(data), make([]byte, limit-len(data))...)
}

// same compares bytes, without printing megabytes of them.
func (s *suite) same(want, got []byte, what string) {
	s.Helper()
	if !bytes.Equal(want, got) {
		s.Fatalf("%s: got %d bytes %.16x, want %d bytes %.16x", what, len(got), got, len(want), want)
	}
}

// device is a transport and what has been made on it.
type device struct {
	cm.Transport
	suite *suite
	close func() // ends all of it, in the contract's order

	mu       sync.Mutex
	ends     []*end
	releases []func() // of listeners and registrations
}

func (s *suite) open() *device {
	transport, err := s.Driver.Open(cm.Options{})
	require.NoError(s, err)
	d := &device{Transport: transport, suite: s}
	d.close = sync.OnceFunc(func() {
		for _, release := range d.releases {
			release()
		}
		d.destroyIDs()
		assert.NoError(s, transport.Close(context.Background()))
		for _, e := range d.ends {
			e.checkSettled()
		}
	})
	s.Cleanup(d.close)
	return d
}

func (d *device) destroyIDs() {
	d.mu.Lock()
	ends := d.ends
	d.mu.Unlock()
	for _, e := range ends {
		e.destroy()
	}
}

// register returns b's descriptor, and a function that ends the registration early.
func (d *device) register(b []byte, access cm.Access) (remote cm.Remote, deregister func()) {
	r, err := d.Register(b, access)
	require.NoError(d.suite, err)
	deregister = sync.OnceFunc(func() { assert.NoError(d.suite, r.Close()) })
	d.releases = append(d.releases, deregister)
	return r.Remote(), deregister
}

var errTimeout = errors.New("cmtest: timed out")

func receive[T any](s *suite, c <-chan T, what string) (v T, err error) {
	select {
	case v = <-c:
	case <-time.After(s.Timeout):
		err = fmt.Errorf("%w waiting for %s", errTimeout, what)
		s.breach("%w", err)
	}
	return v, err
}

func together(fs ...func()) {
	var wg sync.WaitGroup
	for _, f := range fs {
		wg.Go(f)
	}
	wg.Wait()
}

// pattern returns n bytes that depend on seed.
func pattern(n, seed int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(b) // never fails
	return b
}
