package meter

import (
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// garbling changes the last byte of all that it reads.
type garbling struct{ net.Conn }

func (g garbling) Read(b []byte) (int, error) {
	n, err := g.Conn.Read(b)
	b[len(b)-1]++
	return n, err
}

func TestWrongDataFailsATest(t *testing.T) {
	for _, stream := range []bool{false, true} {
		t.Run(fmt.Sprint("stream=", stream), func(t *testing.T) {
			test := Conns{Stream: stream, Size: 64, Count: 1, Duration: 2 * time.Millisecond}
			near, far := net.Pipe()
			var server sync.WaitGroup
			defer server.Wait()
			server.Go(func() { _ = test.Serve(garbling{far}, far) })
			_, err := test.Measure(func() (net.Conn, error) { return near, nil })
			assert.ErrorIs(t, err, ErrCorrupt)
		})
	}
}

func TestReceiptShowsALostMessage(t *testing.T) {
	var r Receipt
	last := []byte{LastMark, 7}
	assert.False(t, r.Add([]byte{1, 7}, 0))
	assert.True(t, r.Add(last, 0))
	r = ParseReceipt(r.Put(make([]byte, ReceiptSize)))
	assert.NoError(t, r.Confirm(2, last))
	assert.ErrorContains(t, r.Confirm(3, last), "in 2 messages")
}
