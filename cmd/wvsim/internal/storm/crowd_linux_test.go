package storm

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/cmd/wvsim/internal/serve"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func init() { roles["server"] = serveWithFewDescriptors }

// serveWithFewDescriptors is an echo server that waits for no bad client to time out,
// so good ones are served beside them and not after them.
func serveWithFewDescriptors(_ context.Context, args []string, orders <-chan string) error {
	limit, err := strconv.ParseUint(args[0], 10, 64)
	if err != nil {
		return err
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit}); err != nil {
		return err
	}
	s, err := serve.Start(iwarp.Driver{RequestTimeout: time.Hour}, endpoint.Config{}, harness.AnyPort)
	if err != nil {
		return err
	}
	for order := range orders {
		var used syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // fails only for a wrong argument
		fmt.Println(map[string]string{"addr": s.Addr(), "cpu": time.Duration(used.Utime.Nano() + used.Stime.Nano()).String()}[order])
	}
	return s.Close()
}

// server is an echo server in another process, and a provider for its good clients.
type server struct {
	*actor
	addr   string
	client *endpoint.Provider
}

func startServer(t *testing.T, descriptors int) server {
	c := startActor(t, fmt.Sprint("server ", descriptors), nil)
	return server{c, c.ask("addr"), (&testnet.Net{Driver: iwarp.Driver{}}).Provider(t, endpoint.Config{})}
}

// echo checks that a new client is served.
func (s server) echo() {
	ctx := testnet.Context(s.t)
	ep, err := s.client.Dial(ctx, s.addr, cm.Params{})
	require.NoError(s.t, err)
	defer ep.Free()
	got := make([]byte, 4)
	require.NoError(s.t, irp.WaitAll(ctx, ep.Recv(got), ep.Send([]byte("good"))))
	require.Equal(s.t, "good", string(got))
}

// crowd opens TCP connections that have yet to say anything.
func (s server) crowd(n int) (conns []net.Conn) {
	for range n {
		conn, err := net.DialTimeout("tcp", s.addr, testnet.Patience)
		require.NoError(s.t, err)
		s.t.Cleanup(func() { _ = conn.Close() })
		conns = append(conns, conn)
	}
	return conns
}

func (s server) descriptors() int {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.Pid()))
	assert.NoError(s.t, err)
	return len(open)
}

func (s server) cpu() time.Duration {
	used, err := time.ParseDuration(s.ask("cpu"))
	require.NoError(s.t, err)
	return used
}

func TestListenerServesBesideBadClients(t *testing.T) {
	bad := size(200, 5000)
	request := mpaRequest(100)
	for name, bytesEach := range map[string]int{"silent": 0, "dribbling": 1} {
		t.Run(name, func(t *testing.T) {
			s := startServer(t, bad+100)
			crowd := s.crowd(bad)
			var slowest time.Duration
			for i := range 30 { // past the Request's header
				for _, conn := range crowd {
					_, err := conn.Write(request[i:][:bytesEach])
					require.NoError(t, err)
				}
				begin := time.Now()
				s.echo()
				slowest = max(slowest, time.Since(begin))
			}
			assert.Greater(t, s.descriptors(), bad, "the crowd was there throughout")
			t.Logf("beside %d, the slowest good client took %v", bad, slowest)
		})
	}
}

const fewDescriptors = 64

func TestSilentClientsCannotUseUpTheDescriptors(t *testing.T) {
	t.Parallel()
	s := startServer(t, size(fewDescriptors, 1024))
	s.crowd(size(3*fewDescriptors, 5000))
	s.echo()
}

func TestListenerRecoversFromRunningOutOfDescriptors(t *testing.T) {
	t.Parallel()
	s := startServer(t, fewDescriptors)
	var endpoints []*endpoint.Endpoint
	var connects []*irp.Request
	for range fewDescriptors + 20 {
		ep, err := s.client.NewEndpoint()
		require.NoError(t, err)
		endpoints, connects = append(endpoints, ep), append(connects, ep.Connect(s.addr, cm.Params{}))
	}
	require.Eventually(t, func() bool { return s.descriptors() >= fewDescriptors }, 3*time.Second, time.Millisecond)

	const watch = 400 * time.Millisecond
	before := s.cpu()
	time.Sleep(watch)
	used := s.cpu() - before
	t.Logf("out of descriptors, the server used %v of CPU in %v", used, watch)
	assert.Less(t, used, watch/4)
	require.True(t, slices.ContainsFunc(connects, func(r *irp.Request) bool { return r.Err() != nil }), "some client is kept waiting")

	for i, connect := range connects {
		connect.OnComplete(func(error) { endpoints[i].Free() })
	}
	for _, connect := range connects {
		// A client whose Request was late, on a loaded machine, may have had to make way.
		if err := connect.Wait(testnet.Context(t)); err != nil {
			assert.ErrorIs(t, err, cm.ErrRefused)
		}
	}
	s.echo()
}

// Each client stays, and takes no echo, so its connection lingers once the server frees it.
func TestLingeringConnectionsCannotUseUpTheDescriptors(t *testing.T) {
	t.Parallel()
	s := startServer(t, fewDescriptors)
	request := mpaRequest(0)
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 2048) })
	}}
	for range 2 * fewDescriptors {
		conn, err := dialer.Dial("tcp", s.addr)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(testnet.Patience)))
		for _, step := range [][]byte{request, send(1, 16<<10)} {
			_, err = conn.Write(step)
			require.NoError(t, err)
			_, err = io.ReadFull(conn, make([]byte, len(request)))
			require.NoError(t, err)
		}
		_, err = conn.Write(send(9, 0)) // which ends the connection
		require.NoError(t, err)
	}
	s.echo()
}

// mpaRequest returns a Request of revision 1 with that much private data.
func mpaRequest(data byte) []byte {
	return append(append([]byte("MPA ID Req Frame\x40\x01\x00"), data), make([]byte, data)...)
}

// send returns the FPDU of a Send of zeros, whose size is a multiple of 4.
func send(msn uint32, size int) []byte {
	b := make([]byte, 20+size)
	binary.BigEndian.PutUint16(b, uint16(18+size))
	b[2], b[3] = 0x41, 0x43
	binary.BigEndian.PutUint32(b[12:], msn)
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
}
