package auto

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/endpoint"
)

func TestDefaultIsSharedMemory(t *testing.T) {
	d := newDuo(t, Driver{}, Driver{}).connect(t)
	d.awaitPath(t, "shm", "")
	d.newTraffic(t).round()
	for _, s := range d.sides() {
		eventually(t, "no note", func() bool { return s.ep.Stats().PathNote == "" })
		assert.Equal(t, []int{1, 0}, []int{s.links().OnSharedMemory, s.links().OnTCP})
		assert.Equal(t, endpoint.Failures{}, s.Stats().Failures)
	}
}

// cut waits until there is a link to cut.
func cut(c *Cutter) {
	for c.Cut() == 0 {
		time.Sleep(time.Millisecond)
	}
}

func TestCutStepsDownAndMovesBack(t *testing.T) {
	t.Parallel()
	for i, name := range []string{"client", "server"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var cutters [2]Cutter
			d := newDuo(t, Driver{Cutter: &cutters[0]}, Driver{Cutter: &cutters[1]}).connect(t)
			tr, limits := d.newTraffic(t), d.client.Limits()
			addresses := func() []string {
				a, b := d.client.ep, d.server.ep
				return []string{a.LocalAddr().String(), a.RemoteAddr().String(), b.LocalAddr().String(), b.RemoteAddr().String()}
			}
			first := addresses()
			pool := must(d.client.NewRecvPool(1, 8))
			pooled := must(d.client.NewEndpoint())
			require.NoError(t, pooled.RecvFrom(pool))
			_, sender := connect(t, pooled, d.ln.Addr().String(), d.ln)

			d.awaitPath(t, "shm", "")
			for range 5 {
				tr.during(func() { cut(&cutters[i]) })
				sender.Send([]byte("pooled"))
				m := must(pool.Next(patient(t)))
				assert.Equal(t, "pooled", string(m.Bytes))
				require.NoError(t, m.Release())
			}
			d.awaitPath(t, "shm", "")
			tr.round()

			assert.Equal(t, first, addresses())
			assert.Equal(t, limits, d.client.Limits())
			for _, s := range d.sides() {
				assert.Positive(t, s.links().StepsDown)
				assert.Greater(t, s.links().WireChanges, 2*s.links().StepsDown)
				assert.Zero(t, s.links().Broken)
				assert.Equal(t, endpoint.Failures{}, s.Stats().Failures)
				eventually(t, "the warning", func() bool { return strings.Contains(s.logged(), `level=WARN msg="link stepped down`) })
			}
			assert.Contains(t, d.sides()[i].logged(), `from=shm to=tcp cause="`+errCut.Error())
		})
	}
}

func TestExcludedPathCarriesNothingEvenAfterACut(t *testing.T) {
	t.Parallel()
	for _, paths := range [][2]Paths{{SharedMemory, allPaths}, {allPaths, SharedMemory}, {TCP, allPaths}, {allPaths, TCP}} {
		var cutters [2]Cutter
		d := newDuo(t, Driver{Paths: paths[0], Cutter: &cutters[0]}, Driver{Paths: paths[1], Cutter: &cutters[1]}).connect(t)
		tr, only := d.newTraffic(t), paths[0]&paths[1]
		for i := range scale(6, 200) {
			tr.during(func() { cut(&cutters[i%2]) })
		}
		for _, s := range d.sides() {
			eventually(t, "the log", func() bool { return strings.Contains(s.logged(), "to="+only.String()) })
			assert.NotContains(t, s.logged(), "="+(only^(SharedMemory|TCP)).String())
		}
	}
}

func TestChangesOfWireLeaveNoDescriptors(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // A finalizer would close what has leaked.
	for _, paths := range []Paths{SharedMemory, TCP} {
		var cutter Cutter
		d := newDuo(t, Driver{Paths: paths, Cutter: &cutter}, Driver{}).connect(t)
		d.ping(t)
		before := len(entries("/proc/self/fd"))
		for range 10 {
			cut(&cutter)
			d.ping(t)
		}
		eventually(t, "as few as before", func() bool { return len(entries("/proc/self/fd")) <= before })
	}
}

func TestListenerMayCloseDuringTheMove(t *testing.T) {
	d := newDuo(t, Driver{}, Driver{})
	for range scale(10, 1000) {
		d.ln = must(d.server.Listen(anyPort))
		d.connect(t)
		require.NoError(t, d.ln.Close())
		eventually(t, "the attempt's end", func() bool {
			stats := d.client.ep.Stats()
			return stats.Err != nil || stats.Path == "shm" || stats.PathNote != "" && !strings.Contains(stats.PathNote, "being set up")
		})
		d.ping(t)
		d.client.ep.Free()
		d.server.ep.Free()
	}
}

// closingDoor stands for a listener that closes when its context is cancelled.
type closingDoor struct {
	link.Door
	ctx context.Context
}

func (d closingDoor) Take(_ net.Addr, answer link.Answer) { _, _ = answer(d.ctx, nil) }

func TestWireThatTheClientHasIsTakenByAClosingListener(t *testing.T) {
	for range 20 {
		ctx, cancel := context.WithCancel(t.Context())
		taken := false
		ln, name, err := listenShared("", closingDoor{ctx: ctx}, func([]byte) ([]byte, func(link.Wire) error, error) {
			cancel()
			return make([]byte, proofSize), func(wire link.Wire) error {
				if wire == nil {
					return nil
				}
				taken = true
				_, err := wire.Close()
				return err
			}, nil
		})
		require.NoError(t, err)
		wire, err := dialShared(patient(t), true, "", name, make([]byte, tokenSize), func([]byte) error { return nil })
		ln.Destroy()
		cancel()
		if err == nil {
			must(wire.Close())
		}
		require.Equal(t, err == nil, taken, err)
	}
}

func TestLinkWaitsForNoSegmentThatCouldNotBeSent(t *testing.T) {
	ln := &listener{carrier: new(carrier), links: make(map[linkID]*server)}
	s := ln.newServer(allPaths, true)
	defer s.end()
	promised := make(chan bool, 1)
	shared, name, err := listenShared("", closingDoor{ctx: t.Context()}, func(token []byte) ([]byte, func(link.Wire) error, error) {
		reply, take, err := ln.verify(SharedMemory, "", token)
		promised <- s.Moving()
		return reply, take, err
	})
	require.NoError(t, err)
	defer shared.Destroy()
	socket := must(net.DialUnix("unix", nil, &net.UnixAddr{Name: "@" + name}))
	defer socket.Close()
	require.NoError(t, socket.CloseRead())
	token, _ := s.secret.token(SharedMemory, 1)
	must(socket.Write(token))
	require.True(t, <-promised)
	eventually(t, "the promise to be withdrawn", func() bool { return !s.Moving() })
}

func sharedName(t *testing.T, ln *endpoint.Listener) string {
	return newMockLink(t, ln, allPaths).Offers.SharedMemory
}

func TestStrangerCannotAttach(t *testing.T) {
	d := newDuo(t, Driver{}, Driver{})
	attach := func(name string, token []byte) error {
		wire, err := dialShared(patient(t), true, "", name, token, func([]byte) error { return nil })
		if err == nil {
			_, err = wire.Close()
		}
		return err
	}
	m, onlyTCP := newMockLink(t, d.ln, allPaths), newMockLink(t, d.ln, TCP)
	name := m.Offers.SharedMemory
	for what, token := range m.badTokens(SharedMemory, TCP) {
		assert.Error(t, attach(name, token), what)
	}
	excluded, _ := onlyTCP.secret.token(SharedMemory, 1)
	assert.Error(t, attach(name, excluded))
	assert.Zero(t, d.server.links().WireChanges)

	token, _ := m.secret.token(SharedMemory, 1)
	require.NoError(t, attach(name, token))
	assert.Error(t, attach(name, token), "replayed")
}

func TestSilentClientsOfTheUnixSocketAreBounded(t *testing.T) {
	const maxGreeting = 1024
	d := newDuo(t, Driver{}, Driver{})
	name := sharedName(t, d.ln)
	var clients []net.Conn
	for len(clients) < maxGreeting+10 {
		c, err := net.Dial("unix", "@"+name)
		if err != nil {
			require.ErrorIs(t, err, syscall.EAGAIN) // The backlog is full.
			continue
		}
		t.Cleanup(func() { _ = c.Close() })
		clients = append(clients, c)
	}
	require.NoError(t, clients[0].SetDeadline(time.Now().Add(patience/2)))
	assert.Empty(t, must(io.ReadAll(clients[0])))
	d.connect(t).awaitPath(t, "shm", "")
}

func entries(directory string) (names []string) {
	for _, entry := range must(os.ReadDir(directory)) {
		names = append(names, entry.Name())
	}
	return names
}

func TestDirectory(t *testing.T) {
	directory := filepath.Join(t.TempDir(), strings.Repeat("long", 50))
	require.NoError(t, os.Mkdir(directory, 0o700))
	d := newDuo(t, Driver{}, Driver{Directory: directory})
	m := newMockLink(t, d.ln, allPaths)
	name := m.Offers.SharedMemory
	require.Equal(t, []string{name}, entries(directory))
	assert.Equal(t, os.ModeSocket|0o777, must(os.Stat(filepath.Join(directory, name))).Mode())

	// To a client in another network namespace, the name is only in the directory. Another name stands for that.
	other := "wv-" + strings.Repeat("A", 26)
	require.NoError(t, os.Link(filepath.Join(directory, name), filepath.Join(directory, other)))
	token, check := m.secret.token(SharedMemory, 1)
	_, err := dialShared(patient(t), true, t.TempDir(), other, token, check)
	assert.ErrorIs(t, err, errOtherHost)
	_, err = dialShared(patient(t), true, directory+"-missing", other, token, check)
	assert.ErrorContains(t, err, "Driver.Directory: open "+directory+"-missing: no such file")
	must(must(dialShared(patient(t), true, directory, other, token, check)).Close())
	require.NoError(t, os.Remove(filepath.Join(directory, other)))

	require.NoError(t, d.ln.Close())
	assert.Empty(t, entries(directory))
}

func TestMissingDirectoryIsNamed(t *testing.T) {
	directory := filepath.Join(t.TempDir(), "missing")
	_, err := provider(t, Driver{Directory: directory}).Listen(anyPort)
	assert.ErrorIs(t, err, os.ErrNotExist)
	assert.ErrorContains(t, err, "Driver.Directory")
	assert.ErrorContains(t, err, directory)
}

func TestLinkInPlaceOfTheSocketIsNotFollowed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	require.NoError(t, os.Symlink(file, file+"-link"))
	assert.Error(t, openToAll(file+"-link"))
	assert.EqualValues(t, 0o600, must(os.Stat(file)).Mode())
}

func TestWhatAKillLeavesIsRemoved(t *testing.T) {
	directory := t.TempDir()
	killed := startPeer(t, peerConfig{Directory: directory})
	killed.kill()
	stale := entries(directory)
	require.Len(t, stale, 1)
	live := sharedName(t, must(provider(t, Driver{Directory: directory}).Listen(anyPort)))
	require.NoError(t, os.WriteFile(filepath.Join(directory, "other"), nil, 0o600))
	for _, name := range entries(directory) {
		require.NoError(t, os.Chtimes(filepath.Join(directory, name), time.Time{}, time.Now().Add(-time.Hour)))
	}

	d := newDuo(t, Driver{Directory: directory}, Driver{Directory: directory}).connect(t)
	d.awaitPath(t, "shm", "")
	require.NoError(t, d.server.Close())
	assert.ElementsMatch(t, []string{live, "other"}, entries(directory))
}

func TestTLSTakesNoAbstractSocketOfAnotherNamespace(t *testing.T) {
	m := newMockLink(t, newDuo(t, Driver{}, Driver{}).ln, allPaths)
	s := &client{carrier: &carrier{Driver: Driver{TLS: authority.Config("client")}}, secret: m.secret, socket: m.Offers.SharedMemory}
	for _, s.namespace = range []string{"", "another"} {
		_, _, err := s.attach(patient(t), &way{path: SharedMemory})
		assert.ErrorIs(t, err, errOtherHost)
	}
	s.namespace = networkNamespace()
	wire, _, err := s.attach(patient(t), &way{path: SharedMemory})
	require.NoError(t, err)
	must(wire.Close())
}
