package shm

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// until returns a context that ends with req.
func until(t *testing.T, req *irp.Request) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	req.OnComplete(func(error) { cancel() })
	return ctx
}

// spy is a driver that keeps its transport.
type spy struct {
	*transport
	provider *endpoint.Provider
}

func (s *spy) Open(cm.Options) (cm.Transport, error) { return s.transport, nil }

func newSpy(t *testing.T) *spy {
	s := &spy{transport: must(Driver{}.Open(cm.Options{})).(*transport)}
	s.provider = must(endpoint.Open(s, endpoint.Config{ConnectTimeout: patience}))
	t.Cleanup(func() { closeLossy(t, s.provider) })
	return s
}

// link returns the oldest link, once its connections are established.
func (s *spy) link() *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.links.Front()
}

func (l *link) chunksOut() int {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	return l.pool.out
}

// pair connects client to ln, whose other end the test then holds.
func pair(t *testing.T, client *endpoint.Provider, ln *endpoint.Listener) (active, passive *endpoint.Endpoint) {
	t.Helper()
	active = must(client.NewEndpoint())
	connect := active.Connect(ln.Addr().String(), cm.Params{})
	passive, err := ln.GetRequest(until(t, connect))
	require.NoError(t, err, "Connect's result: %v", connect.Err())
	require.NoError(t, irp.WaitAll(forever, passive.Accept(cm.Params{}), connect))
	return active, passive
}

func TestLayout(t *testing.T) {
	assert.Equal(t, 4096, slabSize)
	assert.EqualValues(t, 4096, unsafe.Offsetof(header{}.pools))
	assert.GreaterOrEqual(t, maxPayload, requestPrefix+maxPrivateData)
}

// The race detector is the judge.
func TestSendOrdersMemoryWithinOneProcess(t *testing.T) {
	a, b := pair(t, provider(t, Driver{}), must(provider(t, Driver{}).Listen(anyPort)))
	const rounds = 500
	shared, done := 0, make(chan struct{})
	go func() {
		defer close(done)
		for b.Recv(nil).Wait(forever) == nil {
			shared++
			b.Send(nil)
		}
		shared++
	}()
	for range rounds {
		shared++
		require.NoError(t, irp.WaitAll(forever, a.Send(nil), a.Recv(nil)))
	}
	shared++
	a.Free()
	<-done
	assert.Equal(t, 2*rounds+2, shared)
}

func TestMaxConnections(t *testing.T) {
	_, addr := serveHere(t, Driver{MaxConnections: 2}, anyPort)
	client := provider(t, Driver{})
	dial(t, client, addr, "")
	for range 100 { // each takes the slab of one that has only just been freed
		ep := dial(t, client, addr, "")
		_, err := client.Dial(forever, addr, cm.Params{})
		require.ErrorIs(t, err, cm.ErrLimit)
		require.ErrorContains(t, err, "MaxConnections")
		ep.Free()
	}
}

func TestMaxClients(t *testing.T) {
	_, addr := serveHere(t, Driver{MaxClients: 1}, anyPort)
	first, second := provider(t, Driver{}), provider(t, Driver{})
	ep := dial(t, first, addr, "")
	_, err := second.Dial(forever, addr, cm.Params{})
	require.ErrorIs(t, err, cm.ErrRefused)
	require.ErrorContains(t, err, "MaxClients")
	ep.Free()
	eventually(t, "the unused link to make way", func() bool {
		_, err := second.Dial(forever, addr, cm.Params{})
		return err == nil
	})
}

func TestNewLinkHasTimeForItsFirstRequest(t *testing.T) {
	usual := firstRequestTime
	t.Cleanup(func() { firstRequestTime = usual })
	firstRequestTime = 500 * time.Millisecond
	for _, idle := range []time.Duration{time.Nanosecond, time.Hour} {
		t.Run(idle.String(), func(t *testing.T) {
			t.Parallel()
			_, addr := serveHere(t, Driver{MaxClients: 1, IdleTimeout: idle}, anyPort)
			client, start := provider(t, Driver{}), time.Now()
			silent := must(net.Dial("unix", socketOf(addr)))
			defer func() { _ = silent.Close() }()
			eventually(t, "the silent link to make way", func() bool {
				_, err := client.Dial(forever, addr, cm.Params{})
				if err != nil {
					require.ErrorContains(t, err, "has reached its Driver.MaxClients")
					time.Sleep(20 * time.Millisecond)
				}
				return err == nil
			})
			assert.GreaterOrEqual(t, time.Since(start), firstRequestTime)
		})
	}
}

func TestShortIdleTimeoutRefusesNobody(t *testing.T) {
	_, addr := serveHere(t, Driver{IdleTimeout: time.Nanosecond}, anyPort)
	client := provider(t, Driver{})
	for range 30 {
		dial(t, client, addr, "").Free()
	}
}

func TestDroppedLinkIsNamed(t *testing.T) {
	addr, ln := mockListener(t)
	connect := must(provider(t, Driver{}).NewEndpoint()).Connect(addr, cm.Params{})
	for range 2 {
		require.NoError(t, must(ln.Accept()).Close())
	}
	assert.ErrorIs(t, connect.Wait(forever), cm.ErrRefused)
	assert.ErrorContains(t, connect.Err(), "dropped the link")
}

func TestUnusedLinkIsDropped(t *testing.T) {
	_, addr := serveHere(t, Driver{IdleTimeout: 200 * time.Millisecond}, anyPort)
	client, baseline := provider(t, Driver{}), held()
	ep := dial(t, client, addr, wantEcho)
	time.Sleep(250 * time.Millisecond)
	require.NoError(t, exchange(forever, ep, []byte("a connection keeps it")))
	ep.Free()
	returnsTo(t, baseline)
	dial(t, client, addr, "")
}

func TestLinkEndsWithClosedListenersLastConnection(t *testing.T) {
	client, server, baseline := provider(t, Driver{}), provider(t, Driver{}), held()
	ln := must(server.Listen(anyPort))
	a, b := pair(t, client, ln)
	require.NoError(t, ln.Close())
	require.NoError(t, irp.WaitAll(forever, a.Send(nil), b.Recv(nil)))
	a.Free()
	require.NoError(t, b.NotifyDisconnect().Wait(forever))
	returnsTo(t, baseline)
}

func TestSlabWaitsForBothSides(t *testing.T) {
	server, client := spawn(t, "server", anyPort), newSpy(t)
	ep := dial(t, client.provider, server.said, "an earlier connection")
	l := client.link()
	server.stop(t)
	ep.Free()
	next := must(client.provider.NewEndpoint())
	connect := next.Connect(server.said, cm.Params{})
	eventually(t, "a second slab", func() bool { return l.reservation.Find(1) != nil })
	first := l.reservation.Find(0).Bytes()
	require.Contains(t, string(first), "an earlier connection")

	server.resume(t)
	require.NoError(t, connect.Wait(forever))
	dial(t, client.provider, server.said, "")
	require.NotNil(t, l.reservation.Find(0))
	assert.NotContains(t, string(first), "earlier")
}

// The others even get by with an empty pool.
func TestStalledConnectionsHoldUpNoOther(t *testing.T) {
	client, ln := newSpy(t), must(provider(t, Driver{}).Listen(anyPort))
	a, b := pair(t, client.provider, ln)
	l, data := client.link(), noise(1, echoSize)
	var stalled []*endpoint.Endpoint
	var sends []*irp.Request
	for range 4 {
		active, passive := pair(t, client.provider, ln)
		stalled, sends = append(stalled, passive), append(sends, active.Send(data))
	}
	eventually(t, "stalled connections that hold no chunk", func() bool { return l.chunksOut() == 0 })
	var taken []int
	for offset, ok := l.borrow(0); ok; offset, ok = l.borrow(0) {
		taken = append(taken, offset)
	}

	got := make([]byte, len(data))
	require.NoError(t, irp.WaitAll(forever, b.Recv(got), a.Send(data)))
	require.True(t, string(data) == string(got))
	for i, passive := range stalled {
		require.ErrorIs(t, sends[i].Err(), irp.ErrPending)
		if clear(got); i%2 == 0 {
			require.NoError(t, irp.WaitAll(forever, passive.Recv(got), sends[i]))
			require.True(t, string(data) == string(got))
		} else {
			passive.Free()
			require.ErrorIs(t, sends[i].Wait(forever), cm.ErrDisconnected)
		}
	}
	eventually(t, "the chunks' return", func() bool { return l.chunksOut() == len(taken) })
}

// Some sizes leave the ring too little room for a segment, just as the last answer comes.
func TestBatchesOfAnySizeGetByWithAnEmptyPool(t *testing.T) {
	client, server := newSpy(t), provider(t, Driver{})
	a, _ := pair(t, client.provider, must(server.Listen(anyPort)))
	for lent := true; lent; {
		_, lent = client.link().borrow(0)
	}
	remote, batch := must(server.Alloc(maxPayload, cm.RemoteWrite)).Remote(), a.NewBatch()
	for size := wordSize; size <= maxPayload; size += wordSize {
		for range 200 {
			batch.Write(make([]byte, size), remote)
		}
		select {
		case <-batch.Post().Done(): // so that nobody polls
		case <-time.After(patience / 4):
			require.FailNow(t, "a hang", "with pieces of %d bytes", size)
		}
	}
}

func TestUnusedChunksGiveTheirPagesBack(t *testing.T) {
	client := newSpy(t)
	a, b := pair(t, client.provider, must(provider(t, Driver{}).Listen(anyPort)))
	l, data, got := client.link(), noise(1, maxInFlight), make([]byte, maxInFlight)
	resident := func() bool {
		pool := l.header.pools[l.side][:]
		pages := make([]byte, len(pool)/os.Getpagesize())
		_, _, errno := syscall.Syscall(syscall.SYS_MINCORE, uintptr(unsafe.Pointer(&pool[0])), uintptr(len(pool)), uintptr(unsafe.Pointer(&pages[0])))
		assert.Zero(t, errno)
		return slices.Max(pages) > 0
	}
	for range 2 {
		require.NoError(t, irp.WaitAll(forever, b.Recv(got), a.Send(data)))
		require.True(t, string(data) == string(got))
		require.True(t, resident())
		eventually(t, "the chunks' return", func() bool { return l.chunksOut() == 0 })
		l.trim()
		l.trim()
		require.False(t, resident())
	}
}

func TestOnlyAllowedUsersConnect(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can start a process as another user")
	}
	allow := Driver{AllowUsers: []int{otherUser}}
	try := func(d Driver, role string) error {
		_, err := provider(t, d).Dial(forever, spawn(t, role, anyPort).said, cm.Params{})
		return err
	}
	byClient, byServer := try(Driver{}, "other-user-allowing-root"), try(allow, "other-user")
	assert.ErrorContains(t, byClient, "the peer runs as user 54321")
	assert.ErrorContains(t, byServer, "the listener's Driver.AllowUsers lacks user 0")
	for _, err := range []error{byClient, byServer} {
		assert.True(t, errors.Is(err, os.ErrPermission) && errors.Is(err, cm.ErrRefused), err)
	}
	assert.NoError(t, try(allow, "other-user-allowing-root"))
}

// In a user namespace with no map, every user looks like the process's own.
func TestUnmappedUsersAreNotTakenForOneself(t *testing.T) {
	unmapped := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
	probe := exec.Command(must(os.Executable()), "-test.list=^$")
	if probe.SysProcAttr = unmapped; probe.Run() != nil {
		t.Skip("user namespaces are not available")
	}
	client := provider(t, Driver{})
	_, err := client.Dial(forever, spawnWith(t, unmapped, "server", anyPort).said, cm.Params{})
	assert.ErrorIs(t, err, os.ErrPermission)
	assert.ErrorContains(t, err, "user namespace")
	assert.Contains(t, spawnWith(t, unmapped, "dial", spawn(t, "server", anyPort).said).said, "could be anyone")
	dial(t, client, spawnWith(t, unmapped, "server-allowing-overflow", anyPort).said, "")
}

func TestTheRealNobodyConnects(t *testing.T) {
	if os.Geteuid() != 0 || !inFirstUserNamespace() {
		t.Skip("only the real root can start a process as nobody")
	}
	assert.Equal(t, "<nil>", spawn(t, "nobody-dial", spawn(t, "nobody", anyPort).said).said)
}

// inFirstUserNamespace goes by the inode number that the kernel fixes for that namespace.
func inFirstUserNamespace() bool {
	name, _ := os.Readlink("/proc/self/ns/user")
	return name == "user:[4026531837]"
}

// The race detector cannot see through two mappings, and has to be told.
func TestWriteThatIsConsumedHappensBeforeItsFlush(t *testing.T) {
	client, server := provider(t, Driver{}), provider(t, Driver{})
	a, _ := pair(t, client, must(server.Listen(anyPort)))
	region := must(server.Alloc(8, cm.RemoteWrite))
	require.NoError(t, a.Write([]byte("placed"), region.Remote()).Wait(forever))
	time.Sleep(20 * time.Millisecond) // any other way to wait would order the two itself
	a.Disconnect()
	require.NoError(t, a.Flush().Wait(forever))
	assert.Equal(t, "placed", string(region.Bytes()[:6]))
}
