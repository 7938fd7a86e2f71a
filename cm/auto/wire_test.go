package auto

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/irp"
)

func TestOddSizesThroughASmallSocket(t *testing.T) {
	t.Parallel()
	eachSocket(t, func(t *testing.T, d onSocket) {
		withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) { testOddSizes(t, d, config) })
	})
}

func testOddSizes(t *testing.T, d onSocket, config *tls.Config) {
	small := onSocket(func(tcp *net.TCPConn) socket {
		assert.NoError(t, tcp.SetWriteBuffer(48<<10))
		return d(tcp)
	}).with(config)
	server, ctx, data := provider(t, small), patient(t), noise(1<<20)
	a, b := pair(t, provider(t, small), must(server.Listen(anyPort)))
	remote := must(server.Alloc(len(data), cm.RemoteRead|cm.RemoteWrite)).Remote()
	for _, edge := range []int{1, minInput - link.HeaderSize, 8 << 10, maxRecord - link.HeaderSize, large - link.HeaderSize, large, 100_003, link.MaxPayload, 700_001} {
		var requests []*irp.Request
		var got, want [][]byte
		for size := edge - 1; size <= edge+1; size++ {
			out, there, back, read := data[size%97:][:size], make([]byte, size), make([]byte, size), make([]byte, size)
			requests = append(requests, b.Recv(there), a.Recv(back), a.Send(out), b.Send(out), a.Write(out, remote), a.Read(read, remote))
			got, want = append(got, there, back, read), append(want, out, out, out)
			require.NoError(t, requests[len(requests)-1].Wait(ctx)) // before the next Write changes the region
		}
		require.NoError(t, irp.WaitAll(ctx, requests...))
		for i := range got {
			require.True(t, bytes.Equal(want[i], got[i]), "%d bytes", len(want[i]))
		}
	}
}

// backlog is a socket that has announced all its input.
type backlog struct {
	socket
	input bytes.Buffer
}

func (s *backlog) read(b []byte) (int, error) {
	n, _ := s.input.Read(b)
	return n, nil
}

func (s *backlog) arm() (pending bool) { return false }

func TestReadThatEndsWithinAFrameIsFollowedByAnother(t *testing.T) {
	s := new(backlog)
	s.input.Write(make([]byte, 3*minInput))
	w, mu := &wire{socket: s}, new(sync.Mutex)
	mu.Lock()
	require.Len(t, must(w.Input(link.HeaderSize, mu)), minInput)
	assert.True(t, w.Arm(), "the socket has more")
	require.Len(t, must(w.Input(4*minInput, mu)), 3*minInput)
	require.Empty(t, must(w.Input(4*minInput, mu)))
	assert.False(t, w.Arm(), "the rest will be announced")
}

func TestHeartbeatsDoNotKeepTheBuffers(t *testing.T) {
	s := new(backlog)
	tcp := mockClient(t, mockServer(t, func(c net.Conn) { _, _ = io.Copy(io.Discard, c) }), "")
	w, mu := &wire{tcp: tcp.(*net.TCPConn), socket: s, peerTimeout: time.Minute}, new(sync.Mutex)
	mu.Lock()
	for _, n := range []int{minInput, link.HeaderSize} {
		s.input.Write(make([]byte, n))
		w.Consume(len(must(w.Input(link.HeaderSize, mu))))
		must(w.Tend())
		assert.Equal(t, n == minInput, w.in != nil, "after %d bytes", n)
	}
}

// flipper flips one bit of the byte that is so far from the next.
type flipper struct {
	io.Reader
	distance *atomic.Int64 // or negative
}

func (f flipper) Read(b []byte) (int, error) {
	n, err := f.Reader.Read(b)
	if at := f.distance.Add(int64(-n)) + int64(n); at >= 0 && at < int64(n) {
		b[at] ^= 1 << (at % 8)
	}
	return n, err
}

func TestFlippedBitIsNeverPlaced(t *testing.T) {
	t.Parallel()
	withAndWithoutTLS(t, testFlippedBit)
}

func testFlippedBit(t *testing.T, config *tls.Config) {
	server := provider(t, Driver{TLS: config})
	ln := must(server.Listen(anyPort))
	for _, size := range []int{1024, 2 * large} {
		for _, at := range []int{0, 2, 5, 9, 17, 21, 25, 30, link.HeaderSize, 777, size - 1} {
			for _, op := range []string{"Send", "Write"} {
				t.Run(fmt.Sprint(op, size, "/", at), func(t *testing.T) {
					var distance atomic.Int64
					distance.Store(-1)
					addr := relay(t, ln.Addr().String(), func(server io.Writer, client io.Reader) {
						_, _ = io.Copy(server, flipper{client, &distance})
					})
					client := provider(t, Driver{TLS: config})
					a, b := connect(t, must(client.NewEndpoint()), addr, ln)
					region, data := must(server.Alloc(size, cm.RemoteWrite)), bytes.Repeat([]byte{0xff}, size)
					got := make([]byte, size)
					recv := b.Recv(got)
					eventually(t, "the note, whose padding no CRC covers", func() bool { return b.Stats().PathNote != "" })
					distance.Store(int64(at))
					if op == "Send" {
						a.Send(data)
					} else {
						a.Write(data, region.Remote())
						a.Send(nil)
						got = region.Bytes()
					}
					require.NoError(t, recv.Wait(patient(t)))
					assert.True(t, bytes.Equal(data, got))
					assert.Positive(t, client.Stats().Links.WireChanges)
				})
			}
		}
	}
}

func TestEndpointKeepsNoWireOfALinkThatHasEnded(t *testing.T) {
	sockets := make(chan weak.Pointer[net.TCPConn], 8)
	d := newDuo(t, onSocket(func(tcp *net.TCPConn) socket {
		sockets <- weak.Make(tcp)
		return newSocket(tcp)
	}), Driver{}).connect(t)
	first := <-sockets
	require.NoError(t, d.server.Close())
	eventually(t, "the wire to be collected", func() bool {
		runtime.GC()
		return first.Value() == nil
	})
	runtime.KeepAlive(d.client.ep)
}
