package iwarp_test

import (
	"bytes"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

const budget = 4 << 20

var longMessage = bytes.Repeat([]byte("0123456789"), 5000)

func frugalServer(t *testing.T) (*endpoint.Provider, *endpoint.Listener) {
	p := (&testnet.Net{Driver: iwarp.Driver{}, MayLose: true}).Provider(t, endpoint.Config{MaxBuffered: budget})
	return p, listen(t, p)
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, testnet.Patience, time.Millisecond)
}

// sendAndLeave has that many clients send longMessage and close, one after the other.
func sendAndLeave(t *testing.T, l *endpoint.Listener, clients int) (ends []*endpoint.Endpoint) {
	for range clients {
		ep, client, _ := accepted(t, l, usualRequest)
		client.write(message(1, string(longMessage)))
		require.NoError(t, client.CloseWrite())
		eventually(t, func() bool { return ep.Stats().Unreceived > 0 || ep.Stats().PushingBack })
		ends = append(ends, ep)
	}
	return ends
}

func TestHostGetsHalfTheBudgetOverAllItsConnections(t *testing.T) {
	t.Parallel()
	p, l := frugalServer(t)
	ends := sendAndLeave(t, l, 40)
	runtime.GC() // The account must outlast the connections that have ended.
	ends = append(ends, sendAndLeave(t, l, 40)...)
	assert.Less(t, p.Stats().BufferedBytes, int64(budget/2+100<<10))
	assert.True(t, ends[len(ends)-1].Stats().OverBudget)

	for i := range ends { // The last ones get through while the first hold the budget.
		got := make([]byte, len(longMessage))
		require.NoError(t, ends[len(ends)-1-i].Recv(got).Wait(testnet.Context(t)))
		require.True(t, bytes.Equal(longMessage, got))
	}
	eventually(t, func() bool { return p.Stats().BufferedBytes == 0 })
}

func TestReaderGoesOnWhenTheBudgetHasRoom(t *testing.T) {
	t.Parallel()
	_, l := frugalServer(t)
	ends := sendAndLeave(t, l, 45)
	last := ends[len(ends)-1]
	require.Zero(t, last.Stats().Unreceived)
	for _, ep := range ends[:len(ends)-1] {
		ep.Free()
	}
	eventually(t, func() bool { return last.Stats().Unreceived == 1 })
}

func TestStartOfAnFPDUKeepsNoLargeBuffer(t *testing.T) {
	t.Parallel()
	p, l := frugalServer(t)
	_, client, _ := accepted(t, l, usualRequest)
	const sent = 10_000
	client.write(mpa.FPDU(segment(ddp.Header{Op: ddp.OpSend, Last: true, MSN: 1}, longMessage), true)[:sent])
	eventually(t, func() bool {
		held := p.Stats().BufferedBytes
		return held >= sent && held <= 4*sent
	})
	require.NoError(t, client.Close())
	eventually(t, func() bool { return p.Stats().BufferedBytes == 0 })
}
