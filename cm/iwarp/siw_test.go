//go:build guest

package iwarp_test

// These tests talk to rdma-core's tools on the kernel's siw driver. They run inside
// .ci/rdma-guest. The tools exit 0 after an early disconnect, so their output is counted.

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cmd/wvsim/rping"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

var lastPort = 20000

// siwAddr returns the siw device's host and an unused port.
func siwAddr(t *testing.T) (host, port, addr string) {
	host = os.Getenv("SIW_ADDR")
	require.NotEmpty(t, host, "SIW_ADDR is not set: run this in .ci/rdma-guest")
	// The kernel's connection manager picks siw's source ports without asking TCP, and the
	// connect then fails if one of this side's sockets has that port in TIME_WAIT.
	require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/tcp_max_tw_buckets", []byte("0"), 0))
	lastPort++
	port = strconv.Itoa(lastPort)
	return host, port, net.JoinHostPort(host, port)
}

// tool starts a program. output waits for its exit, and stop ends it first.
func tool(t *testing.T, format string, args ...string) (output func() string, stop func()) {
	ctx, stop := context.WithTimeout(t.Context(), 2*testnet.Patience)
	words := strings.Fields(format)
	for i, word := range words {
		if word == "%" {
			words[i], args = args[0], args[1:]
		}
	}
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, "stdbuf", append([]string{"-oL"}, words...)...)
	cmd.Stdout, cmd.Stderr = &out, &out
	require.NoError(t, cmd.Start())
	output = sync.OnceValue(func() string {
		_ = cmd.Wait()
		return out.String()
	})
	t.Cleanup(func() {
		stop()
		if text := output(); t.Failed() {
			t.Logf("%s printed: %.300q", words[0], text)
		}
	})
	return output, stop
}

// awaitListener waits until a tool listens. siw listens with a kernel TCP socket.
func awaitListener(t *testing.T, port string) {
	require.Eventually(t, func() bool {
		out, err := exec.Command("ss", "-Hltn", "sport", "=", ":"+port).Output()
		return err == nil && len(out) > 0
	}, testnet.Patience, 20*time.Millisecond)
}

func pingSiw(t *testing.T, p *endpoint.Provider, connections, rounds, size int) {
	host, port, addr := siwAddr(t)
	output, stop := tool(t, "rping -s -P -v -V -a % -p % -S %", host, port, strconv.Itoa(size))
	awaitListener(t, port)
	for i := range connections {
		done, err := rping.Ping(testnet.Context(t), p, addr, rounds, size)
		require.NoError(t, err, "connection %d", i)
		require.Equal(t, rounds, done)
	}
	stop()
	assert.Equal(t, connections*rounds, strings.Count(output(), "server ping data:"))
}

func serveSiw(t *testing.T, p *endpoint.Provider, connections, rounds, size int) {
	host, port, addr := siwAddr(t)
	l, err := p.Listen(addr)
	require.NoError(t, err)
	for i := range connections {
		output, _ := tool(t, "rping -c -v -V -a % -p % -S % -C %", host, port, strconv.Itoa(size), strconv.Itoa(rounds))
		ep, err := l.GetRequest(testnet.Context(t))
		require.NoError(t, err)
		served, err := rping.Serve(testnet.Context(t), ep, size)
		require.NoError(t, err, "connection %d", i)
		require.Equal(t, rounds, served)
		require.Equal(t, rounds, strings.Count(output(), "ping data:"))
	}
}

func TestSiwRping(t *testing.T) {
	for _, c := range []struct {
		driver                    iwarp.Driver
		connections, rounds, size int
	}{
		{iwarp.Driver{}, 100, 3, 64},
		{iwarp.Driver{}, 1, 50, 65535},
		{iwarp.Driver{NoCRC: true}, 1, 50, 65535},
	} {
		name := fmt.Sprintf("%d connections of %d bytes, NoCRC %v", c.connections, c.size, c.driver.NoCRC)
		t.Run("client, "+name, func(t *testing.T) { pingSiw(t, provider(t, c.driver), c.connections, c.rounds, c.size) })
		t.Run("server, "+name, func(t *testing.T) { serveSiw(t, provider(t, c.driver), c.connections, c.rounds, c.size) })
	}
}

// connectAll makes n connections in the given role, calling before on each endpoint first.
func connectAll(t *testing.T, p *endpoint.Provider, l *endpoint.Listener, addr string, n int, before func(*endpoint.Endpoint)) (eps []*endpoint.Endpoint) {
	ctx := testnet.Context(t)
	for range n {
		var ep *endpoint.Endpoint
		var err error
		if l != nil {
			ep, err = l.GetRequest(ctx)
		} else {
			ep, err = p.NewEndpoint()
		}
		require.NoError(t, err)
		before(ep)
		if l != nil {
			require.NoError(t, ep.Accept(cm.Params{}).Wait(ctx))
		} else {
			require.NoError(t, ep.Connect(addr, cm.Params{}).Wait(ctx))
		}
		eps = append(eps, ep)
	}
	return eps
}

func awaitEnds(t *testing.T, eps []*endpoint.Endpoint) {
	for _, ep := range eps {
		require.NoError(t, ep.NotifyDisconnect().Wait(testnet.Context(t)))
	}
}

// In ucmatose the server sends first, and the client answers once it has everything.
func TestSiwUcmatose(t *testing.T) {
	const connections, messages, size = 4, 10, 100
	var recvs []*irp.Request
	postRecvs := func(ep *endpoint.Endpoint) {
		for range messages {
			recvs = append(recvs, ep.Recv(make([]byte, 2*size)))
		}
	}
	receive := func(t *testing.T) {
		require.NoError(t, irp.WaitAll(testnet.Context(t), recvs...))
		require.Len(t, recvs, connections*messages)
		for _, r := range recvs {
			require.Equal(t, size, r.N())
		}
		recvs = nil
	}
	send := func(t *testing.T, eps []*endpoint.Endpoint) {
		for _, ep := range eps {
			for range messages {
				require.NoError(t, ep.Send(make([]byte, size)).Wait(testnet.Context(t)))
			}
		}
	}

	t.Run("client", func(t *testing.T) {
		host, port, addr := siwAddr(t)
		output, _ := tool(t, "ucmatose -b % -p % -c 4", host, port)
		awaitListener(t, port)
		eps := connectAll(t, provider(t, iwarp.Driver{}), nil, addr, connections, postRecvs)
		receive(t)
		send(t, eps)
		awaitEnds(t, eps)
		assert.Contains(t, output(), "data transfers complete")
		assert.Contains(t, output(), "return status 0")
	})
	t.Run("server", func(t *testing.T) {
		host, port, addr := siwAddr(t)
		p := provider(t, iwarp.Driver{})
		l, err := p.Listen(addr)
		require.NoError(t, err)
		output, _ := tool(t, "ucmatose -s % -p % -c 4", host, port)
		eps := connectAll(t, p, l, "", connections, postRecvs)
		send(t, eps)
		receive(t)
		for _, ep := range eps {
			require.NoError(t, ep.Disconnect().Wait(testnet.Context(t)))
		}
		assert.Contains(t, output(), "data transfers complete")
		assert.Contains(t, output(), "return status 0")
	})
}

// siw cannot map the queues of more than about 70 connections in one cmtime.
func TestSiwCmtime(t *testing.T) {
	const connections = 50
	t.Run("client", func(t *testing.T) {
		host, port, addr := siwAddr(t)
		output, stop := tool(t, "cmtime -b % -p %", host, port)
		awaitListener(t, port)
		for _, ep := range connectAll(t, provider(t, iwarp.Driver{}), nil, addr, connections, func(*endpoint.Endpoint) {}) {
			require.Equal(t, endpoint.Connected, ep.State())
		}
		stop()
		assert.NotContains(t, output(), "fail")
	})
	t.Run("server", func(t *testing.T) {
		host, port, addr := siwAddr(t)
		p := provider(t, iwarp.Driver{})
		l, err := p.Listen(addr)
		require.NoError(t, err)
		output, _ := tool(t, "cmtime -s % -p % -c 50", host, port)
		awaitEnds(t, connectAll(t, p, l, "", connections, func(*endpoint.Endpoint) {}))
		assert.Contains(t, output(), "destroy")
		assert.NotContains(t, output(), "error")
	})
}

// capture records TCP traffic while run runs, and returns the file.
func capture(t *testing.T, run func()) string {
	file := filepath.Join(t.TempDir(), "iwarp.pcap")
	cmd := exec.Command("tcpdump", "-i", "lo", "-Z", "root", "-B", "65536", "-U", "--immediate-mode", "-w", file, "tcp")
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer func() { require.NoError(t, errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait())) }()
	_, err = bufio.NewReader(stderr).ReadString('\n') // "listening on lo"
	require.NoError(t, err)
	run()

	// A last connection marks the end, since tcpdump drops what it has not yet written.
	const mark = "the end of the capture"
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	c, err := net.Dial("tcp", ln.Addr().String())
	newPeer(t, c, err).write([]byte(mark))
	require.Eventually(t, func() bool {
		b, _ := os.ReadFile(file)
		return bytes.Contains(b, []byte(mark))
	}, testnet.Patience, 50*time.Millisecond)
	return file
}

// decode returns what tshark makes of a capture.
func decode(t *testing.T, file string) string {
	// The other protocols' heuristics would claim the payloads.
	output, _ := tool(t, "tshark -n -r % -V -O iwarp_mpa,iwarp_ddp_rdmap --disable-protocol rpcordma --disable-protocol smb_direct", file)
	return output()
}

func TestSiwCaptureDecodes(t *testing.T) {
	const rounds = 3
	file := capture(t, func() {
		p := provider(t, iwarp.Driver{})
		for _, size := range []int{64, 65535} {
			pingSiw(t, p, 1, rounds, size)
			serveSiw(t, p, 1, rounds, size)
		}
	})
	decoded := decode(t, file)
	good := strings.Count(decoded, "(Good CRC32)")
	t.Log("FPDUs with a good CRC:", good)
	assert.GreaterOrEqual(t, good, 4*rounds*7, "a round has seven messages")
	assert.Equal(t, 4*rounds, strings.Count(decoded, "OpCode: Read Request"))
	assert.Zero(t, strings.Count(decoded, "Bad CRC32"))
	assert.Zero(t, strings.Count(decoded, "Malformed"))
}
