package rdmanet

import (
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/internal/testnet"
)

// besideTCP times a request of size bytes and its reply on each transport, taking
// turns with plain TCP on loopback. The metric is the ratio of the times.
func besideTCP(b *testing.B, size, replySize, rounds int) {
	for _, transport := range testnet.Transports {
		b.Run(transport.Name, func(b *testing.B) {
			dialed, accepted := newLink(b, transport.Net(b), ListenConfig{}).connect(b)
			tcpDialed, tcpAccepted := tcpPipe(b)
			var servers sync.WaitGroup
			defer servers.Wait()
			for _, c := range []net.Conn{accepted, tcpAccepted} {
				defer c.Close()
				servers.Go(func() {
					buf := make([]byte, size)
					for _, err := io.ReadFull(c, buf); err == nil; _, err = io.ReadFull(c, buf) {
						_, _ = c.Write(buf[:replySize])
					}
				})
			}
			var took [2]time.Duration
			buf := make([]byte, size)
			for b.Loop() {
				for i, c := range []net.Conn{dialed, tcpDialed} {
					start := time.Now()
					for range rounds {
						if _, err := c.Write(buf); err != nil {
							b.Fatal(err)
						}
						if _, err := io.ReadFull(c, buf[:replySize]); err != nil {
							b.Fatal(err)
						}
					}
					took[i] += time.Since(start)
				}
			}
			b.ReportMetric(float64(took[0])/float64(b.N*rounds), "ns/op")
			b.ReportMetric(float64(took[0])/float64(took[1]), "time/tcp")
		})
	}
}

func tcpPipe(b *testing.B) (dialed, accepted net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	defer l.Close()
	dialed, err = net.Dial("tcp", l.Addr().String())
	require.NoError(b, err)
	b.Cleanup(func() { _ = dialed.Close() })
	accepted, err = l.Accept()
	require.NoError(b, err)
	return dialed, accepted
}

func BenchmarkRoundTrip64B(b *testing.B) { besideTCP(b, 64, 64, 200) }

func BenchmarkWrite1MiB(b *testing.B) { besideTCP(b, 1<<20, 1, 10) }
