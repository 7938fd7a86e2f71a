package benchmarks

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// dataPath is a transport, and the kind of socket that it is compared with.
type dataPath struct {
	name    string
	driver  cm.Driver
	network string
	address func(*testing.B) string // for the socket
}

var dataPaths = []dataPath{
	{"iwarp", iwarp.Driver{}, "tcp", loopback},
	{"iwarp-nocrc", iwarp.Driver{NoCRC: true}, "tcp", loopback},
}

func loopback(*testing.B) string { return "127.0.0.1:0" }

// forever is the context of each wait. Like the sockets, they have no deadline.
var forever = context.Background()

// BenchmarkWrite measures the throughput of 1 MiB Writes. A batch ends when the
// peer has sent back the last bytes that arrived, which number the batch.
func BenchmarkWrite(b *testing.B) {
	const size, writes, stampSize = 1 << 20, 32, 8
	eachDataPath(b, func(b *testing.B, c *connections) {
		data, ack := make([]byte, size), make([]byte, stampSize)
		var number uint64
		stamped := func(work func()) batch {
			return timed(func() {
				number++
				binary.BigEndian.PutUint64(data[size-stampSize:], number)
				work()
				if binary.BigEndian.Uint64(ack) != number {
					b.Fatal("the data did not arrive")
				}
			})
		}

		region, err := c.serverProvider.Alloc(size, cm.RemoteWrite)
		require.NoError(b, err)
		c.answer(0, func([]byte) []byte { return region.Bytes()[size-stampSize:] })
		c.answerSocket(size, writes, stampSize)

		reqs := make([]*irp.Request, 0, writes+2)
		wv, socket := c.compare(writes+4, stamped(func() {
			reqs = append(reqs[:0], c.client.Recv(ack))
			for range writes {
				reqs = append(reqs, c.client.Write(data, region.Remote()))
			}
			check(b, irp.WaitAll(forever, append(reqs, c.client.Send(nil))...))
		}), stamped(func() { c.askSocket(data, writes, ack) }))
		b.ReportMetric(size*writes*1e3/wv, "wv-MB/s")
		b.ReportMetric(size*writes*1e3/socket, "socket-MB/s")
		b.ReportMetric(socket/wv, "wv/socket-rate")
	})
}

// BenchmarkRoundTrip measures the time for a 64-byte message and its echo.
func BenchmarkRoundTrip(b *testing.B) {
	const size, trips = 64, 500
	eachDataPath(b, func(b *testing.B, c *connections) {
		out, in := make([]byte, size), make([]byte, size)
		repeat := func(trip func()) batch {
			return timed(func() {
				for range trips {
					out[size-1]++
					if trip(); in[size-1] != out[size-1] {
						b.Fatal("the echo differs")
					}
				}
			})
		}
		c.answer(size, func(message []byte) []byte { return message })
		c.answerSocket(size, 1, size)

		wv, socket := c.compare(4*trips, repeat(func() {
			recv := c.client.Recv(in)
			check(b, c.client.Send(out).Wait(forever))
			check(b, recv.Wait(forever))
		}), repeat(func() { c.askSocket(out, 1, in) }))
		b.ReportMetric(wv/trips, "wv-ns/trip")
		b.ReportMetric(socket/trips, "socket-ns/trip")
		b.ReportMetric(wv/socket, "wv/socket-time")
	})
}

// connections are a pair of endpoints, and a pair of sockets to compare them with.
type connections struct {
	b                          *testing.B
	serverProvider             *endpoint.Provider
	client, server             *endpoint.Endpoint
	clientSocket, serverSocket net.Conn
	servers                    sync.WaitGroup
}

func eachDataPath(b *testing.B, run func(*testing.B, *connections)) {
	for _, path := range dataPaths {
		b.Run(path.name, func(b *testing.B) {
			c := &connections{b: b}
			b.Cleanup(c.servers.Wait)
			c.connectEndpoints(path.driver)
			c.connectSockets(path.network, path.address(b))
			run(b, c)
		})
	}
}

func (c *connections) connectEndpoints(driver cm.Driver) {
	c.serverProvider = open(c.b, driver, endpoint.Config{})
	ln, err := c.serverProvider.Listen(loopback(c.b))
	require.NoError(c.b, err)
	c.client = newEndpoint(c.b, open(c.b, driver, endpoint.Config{}))
	connect := c.client.Connect(ln.Addr().String(), cm.Params{})
	c.server, err = ln.GetRequest(forever)
	require.NoError(c.b, err)
	require.NoError(c.b, irp.WaitAll(forever, connect, c.server.Accept(cm.Params{})))
}

func (c *connections) connectSockets(network, address string) {
	ln, err := net.Listen(network, address)
	require.NoError(c.b, err)
	defer func() { _ = ln.Close() }()
	c.clientSocket, err = net.Dial(network, ln.Addr().String())
	require.NoError(c.b, err)
	c.b.Cleanup(func() { _ = c.clientSocket.Close() })
	c.serverSocket, err = ln.Accept()
	require.NoError(c.b, err)
}

// answer replies to each message of up to size bytes, with a receive always posted.
func (c *connections) answer(size int, reply func(message []byte) []byte) {
	current, next := make([]byte, size), make([]byte, size)
	recv := c.server.Recv(current)
	c.servers.Go(func() {
		defer c.server.Free()
		for recv.Wait(forever) == nil {
			recv = c.server.Recv(next)
			if c.server.Send(reply(current)).Wait(forever) != nil {
				return
			}
			current, next = next, current
		}
	})
}

// answerSocket reads count messages of size bytes, and sends back the last tail
// bytes, again and again.
func (c *connections) answerSocket(size, count, tail int) {
	buf := make([]byte, size)
	c.servers.Go(func() {
		defer func() { _ = c.serverSocket.Close() }()
		for i, err := 1, error(nil); err == nil; i++ {
			if _, err = io.ReadFull(c.serverSocket, buf); err == nil && i%count == 0 {
				_, err = c.serverSocket.Write(buf[size-tail:])
			}
		}
	})
}

func (c *connections) askSocket(message []byte, count int, reply []byte) {
	for range count {
		_, err := c.clientSocket.Write(message)
		check(c.b, err)
	}
	_, err := io.ReadFull(c.clientSocket, reply)
	check(c.b, err)
}

// compare is the package's compare. Afterwards it counts the whole process's
// allocations over more of wv's batches, each of which posts that many transfers at
// both ends together.
func (c *connections) compare(transfers int, wv, socket batch) (wvNs, socketNs float64) {
	const batches = 10
	wvNs, socketNs = compare(c.b, wv, socket)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range batches {
		wv()
	}
	runtime.ReadMemStats(&after)
	c.b.ReportMetric(float64(after.Mallocs-before.Mallocs)/float64(batches*transfers), "allocs/transfer")
	return wvNs, socketNs
}
