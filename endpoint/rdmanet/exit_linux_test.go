package rdmanet

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/shm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

var full = flag.Bool("full", false, "also wait for the kernel's timers")

// With the least PeerTimeout, a receiver that pushes back would soonest have something to say.
var carriers = map[string]cm.Driver{
	"iwarp":     iwarp.Driver{PeerTimeout: 5 * time.Second},
	"shm":       shm.Driver{},
	"auto":      auto.Driver{},
	"mux+iwarp": mux.Driver{Over: iwarp.Driver{}},
}

// lastWords are as long as can be written with nobody reading. On iwarp, the sender's kernel then
// holds much of them.
var lastWords = map[string][]byte{"iwarp": random(900 << 10), "shm": random(maxUnread), "auto": random(maxUnread), "mux+iwarp": random(maxUnread)}

// fewWords fit the kernel of a peer that is stopped.
var fewWords = random(40 << 10)

func init() {
	// The arguments are a transport, "dial" or "listen", an address, and "close" or "crash".
	roles["write"] = func(args []string) error {
		p, err := endpoint.Open(carriers[args[0]], endpoint.Config{})
		if err != nil {
			return err
		}
		c, err := meet(p, args[1], args[2])
		if err != nil {
			return err
		}
		time.Sleep(150 * time.Millisecond) // until keep-alive has begun, which changes the socket
		if _, err := c.Write(lastWords[args[0]]); err != nil || args[3] == "crash" {
			return err
		}
		return c.Close()
	}
	// The arguments are a transport and an address. It writes once its input has ended.
	roles["write-later"] = func(args []string) error {
		p, err := endpoint.Open(carriers[args[0]], endpoint.Config{})
		if err != nil {
			return err
		}
		c, err := meet(p, "dial", args[1])
		if err != nil {
			return err
		}
		fmt.Println("connected")
		_, _ = io.Copy(io.Discard, os.Stdin)
		_, err = c.Write(fewWords)
		return errors.Join(err, c.Close())
	}
	// The argument is a transport. It fails unless it reads fewWords and then the end.
	roles["expect"] = func(args []string) error {
		p, err := endpoint.Open(carriers[args[0]], endpoint.Config{})
		if err != nil {
			return err
		}
		c, err := meet(p, "listen", "127.0.0.1:0")
		if err != nil {
			return err
		}
		got, err := io.ReadAll(c)
		if string(got) != string(fewWords) {
			return errors.Join(fmt.Errorf("read %d bytes of %d", len(got), len(fewWords)), err)
		}
		return err
	}
	// The arguments are "dial" or "listen", and an address. It reads one byte, and does not close.
	roles["read"] = func(args []string) error {
		p, err := endpoint.Open(iwarp.Driver{}, endpoint.Config{})
		if err != nil {
			return err
		}
		c, err := meet(p, args[0], args[1])
		if err != nil {
			return err
		}
		_, err = c.Read(make([]byte, 1))
		time.Sleep(time.Second) // until a socket that was accepted has stopped being abortive
		return err
	}
}

func meet(p *endpoint.Provider, how, addr string) (net.Conn, error) {
	if how == "dial" {
		return Dial(context.Background(), p, addr)
	}
	l, err := Listen(p, addr)
	if err != nil {
		return nil, err
	}
	fmt.Println(l.Addr())
	return l.Accept()
}

// narrows relays one TCP connection. It takes little from either side until open is called, so
// that the rest is still in the sender's kernel. Until then, the receiver may send only its part of the
// handshake.
func narrows(t *testing.T, to string) (addr string, open func()) {
	opened := make(chan struct{})
	var speakers atomic.Int32
	open = sync.OnceFunc(func() {
		assert.LessOrEqual(t, speakers.Load(), int32(1))
		close(opened)
	})
	addr = relayOne(t, to, 64<<10, func(dst, src net.Conn) {
		const handshake = 34
		if _, err := io.CopyN(dst, src, handshake+1); err == nil {
			speakers.Add(1)
		}
		_, _ = io.CopyN(dst, src, maxUnread+100<<10)
		<-opened
		_, _ = io.Copy(dst, src)
	})
	t.Cleanup(open)
	return addr, open
}

// slowPath relays one TCP connection at about 1 MB a second.
func slowPath(t *testing.T, to string) string {
	return relayOne(t, to, 8<<10, func(dst, src net.Conn) {
		for b := make([]byte, 4<<10); ; time.Sleep(4 * time.Millisecond) {
			n, err := src.Read(b)
			_, _ = dst.Write(b[:n]) // One that has exited must not stop the other direction.
			if err != nil {
				return
			}
		}
	})
}

// relayOne passes each direction of one TCP connection to relay. Its sockets take in only that much.
func relayOne(t *testing.T, to string, buffer int, relay func(dst, src net.Conn)) string {
	small := func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, buffer) })
	}
	l, err := (&net.ListenConfig{Control: small}).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	pass := func(dst, src net.Conn) {
		relay(dst, src)
		_ = dst.(*net.TCPConn).CloseWrite()
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		in, err := l.Accept()
		if !assert.NoError(t, err) {
			return
		}
		context.AfterFunc(t.Context(), func() { _ = in.Close() })
		out, err := (&net.Dialer{Control: small}).Dial("tcp", to)
		if assert.NoError(t, err) {
			context.AfterFunc(t.Context(), func() { _ = out.Close() })
			wg.Go(func() { pass(in, out) })
			pass(out, in)
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		wg.Wait()
	})
	return l.Addr().String()
}

// firstLine starts the command.
func firstLine(t *testing.T, cmd *exec.Cmd) string {
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, _, err := bufio.NewReader(out).ReadLine()
	require.NoError(t, err)
	return string(line)
}

// exitedWriter returns a connection whose peer has written lastWords and exited.
func exitedWriter(t *testing.T, transport, how, end string) (c net.Conn, open func()) {
	n := &testnet.Net{Driver: carriers[transport], Host: "127.0.0.1", MayLose: true}
	k, open := newLink(t, n, ListenConfig{}), func() {}
	path := func(addr string) string {
		if transport == "iwarp" {
			addr, open = narrows(t, addr)
		} else if transport != "shm" && end == "close" {
			addr = slowPath(t, addr)
		}
		return addr
	}
	if how == "dial" {
		require.NoError(t, child(t, "write", transport, how, path(k.addr()), end).Run())
		return k.accept(t), open
	}
	cmd := child(t, "write", transport, how, n.AnyPort(), end)
	c, err := Dial(testnet.Context(t), k.client, path(firstLine(t, cmd)))
	require.NoError(t, errors.Join(err, cmd.Wait()))
	return c, open
}

func TestWriteCloseExit(t *testing.T) {
	t.Parallel()
	type stream struct {
		net.Conn
		open           func()
		transport, how string
	}
	var streams []stream
	var iwarpExited time.Time
	for _, transport := range []string{"iwarp", "shm", "auto", "mux+iwarp"} {
		for _, how := range []string{"dial", "listen"} {
			c, open := exitedWriter(t, transport, how, "close")
			streams = append(streams, stream{c, open, transport, how})
			if transport == "iwarp" {
				iwarpExited = time.Now()
			}
		}
	}
	// The kernels' timers are real. In this time a receiver would probe its peer, and a kernel would
	// drop a socket whose backoff was capped.
	if *full {
		time.Sleep(4*time.Second - time.Since(iwarpExited))
	}
	for _, s := range streams {
		t.Run(s.transport+" "+s.how, func(t *testing.T) {
			s.open()
			expectStream(t, s.Conn, string(lastWords[s.transport]), nil)
		})
	}
}

func TestWriteCloseExitWhileThePeerIsStopped(t *testing.T) {
	t.Parallel()
	for transport := range carriers {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			reader := child(t, "expect", transport)
			writer := child(t, "write-later", transport, firstLine(t, reader))
			start, err := writer.StdinPipe()
			require.NoError(t, err)
			firstLine(t, writer)
			require.NoError(t, reader.Process.Signal(syscall.SIGSTOP))
			_, err = syscall.Wait4(reader.Process.Pid, nil, syscall.WUNTRACED, nil)
			require.NoError(t, errors.Join(err, start.Close()))
			assert.NoError(t, writer.Wait())
			require.NoError(t, reader.Process.Signal(syscall.SIGCONT))
			assert.NoError(t, reader.Wait())
		})
	}
}

func TestExitWithoutCloseIsNotEOF(t *testing.T) {
	t.Parallel()
	for transport := range carriers {
		t.Run(transport, func(t *testing.T) {
			c, open := exitedWriter(t, transport, "dial", "crash")
			open()
			got, err := io.ReadAll(c)
			assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
			want := lastWords[transport]
			if transport == "auto" || transport == "mux+iwarp" { // The exit may reset their TCP, which drops what it has yet to send.
				want = want[:min(len(got), len(want))]
			}
			assert.True(t, string(want) == string(got), "read %d bytes", len(got))
			_, err = c.Read(make([]byte, 1))
			assert.ErrorIs(t, err, cm.ErrDisconnected)
		})
	}
}

// startReader returns a connection to a process that plays "read".
func startReader(t *testing.T, k link, how string, path func(addr string) string) (net.Conn, *exec.Cmd) {
	if how == "dial" {
		cmd := child(t, "read", how, path(k.addr()))
		require.NoError(t, cmd.Start())
		return k.accept(t), cmd
	}
	cmd := child(t, "read", how, "127.0.0.1:0")
	c, err := Dial(testnet.Context(t), k.client, path(firstLine(t, cmd)))
	require.NoError(t, err)
	return c, cmd
}

func TestReaderThatExits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		size    int
		proxied bool
		want    error
	}{
		"has lost nothing":                {size: 1},
		"with input unread":               {size: 32 << 20, want: cm.ErrUndelivered},
		"behind a proxy confirms nothing": {size: 1, proxied: true, want: cm.ErrUndelivered},
	} {
		for _, how := range []string{"dial", "listen"} {
			t.Run(name+" "+how, func(t *testing.T) {
				t.Parallel()
				k := newLink(t, &testnet.Net{Driver: iwarp.Driver{}, Host: "127.0.0.1", MayLose: true}, ListenConfig{})
				conn, reader := startReader(t, k, how, func(addr string) string {
					if c.proxied {
						var open func()
						addr, open = narrows(t, addr)
						open()
					}
					return addr
				})
				_, _ = conn.Write(make([]byte, c.size)) // The long one fails.
				require.NoError(t, reader.Wait())
				expectStream(t, conn, "", io.ErrUnexpectedEOF)
				assert.ErrorIs(t, errors.Join(conn.Close(), k.client.Close(), k.server.Close()), c.want)
			})
		}
	}
}
