package auto_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// On TCP one frame may fill a whole window, and must not count as received before it is.
func TestTheWindowOfAReceiverThatTakesNothingDoesNotGrow(t *testing.T) {
	p := (&testnet.Net{Driver: auto.Driver{Paths: auto.TCP}, Host: "127.0.0.1"}).Pair(t)
	bulk := make([]byte, 16<<20) // Frames get large only on a link that has been fast.
	require.NoError(t, irp.WaitAll(testnet.Context(t), p.Passive.Recv(make([]byte, len(bulk))), p.Active.Send(bulk)))

	active, passive := testnet.Connect(t, p.Client, p.Listener)
	active.Send(nil) // With this, the first window leaves the receiver just short of full.
	send := active.Send(bulk[:1<<20])
	select {
	case <-send.Done():
		assert.Fail(t, "the Send has ended with no receive posted", "%v", send.Err())
	case <-time.After(50 * time.Millisecond):
	}
	require.NoError(t, irp.WaitAll(testnet.Context(t), passive.Recv(nil), passive.Recv(make([]byte, 1<<20)), send))
}
