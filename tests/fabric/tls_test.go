//go:build rdma && guest

package fabric

import (
	"bytes"
	"crypto/tls"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/internal/testcert"
	"github.com/wv/wv/tests/knowntext"
)

// capture collects the packets that arrive on those interfaces, until stop returns them.
func capture(t *testing.T, names ...string) (stop func() []byte) {
	sockets, packets := make([]*os.File, len(names)), make([][]byte, len(names))
	var reading sync.WaitGroup
	for i, name := range names {
		sockets[i] = packetSocket(t, name)
		reading.Go(func() {
			b := make([]byte, 128<<10)
			for n, err := sockets[i].Read(b); err == nil; n, err = sockets[i].Read(b) {
				packets[i] = append(packets[i], b[:n]...)
			}
		})
	}
	return func() []byte {
		for _, socket := range sockets {
			assert.NoError(t, socket.SetReadDeadline(time.Now().Add(time.Second))) // for those that are not read yet
			defer socket.Close()
		}
		reading.Wait()
		return bytes.Join(packets, nil)
	}
}

// TCP between two addresses of this machine takes loopback, and RDMA the cable.
func TestAutoCaptureHasNoTextWithTLS(t *testing.T) {
	c := newCable(t, 1500, 1500)
	for paths, interfaces := range map[auto.Paths][]string{auto.TCP: {"lo"}, auto.RDMA: {c.a.Device, c.b.Device}} {
		for _, config := range []*tls.Config{nil, testcert.New().Config("both", c.b.ip)} {
			driver := auto.Driver{Paths: paths, TLS: config}
			client, server := open(t, driver), open(t, driver)
			ln, stop := listen(t, server, at(c.b.ip, 0)), capture(t, interfaces...)
			texts := knowntext.Carry(t, client, server, ln, ln.Addr().String(), '!')
			packets := stop()
			t.Logf("on %v, TLS %t: %d bytes of packets", paths, config != nil, len(packets))
			assert.Greater(t, len(packets), 1000)
			for verb, text := range texts {
				assert.Equal(t, config == nil, bytes.Contains(packets, text), "%s on %v, TLS %t", verb, paths, config != nil)
			}
		}
	}
}
