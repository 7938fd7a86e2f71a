//go:build rdma && guest

package rdmacm_test

import (
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cmd/wvsim/load"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

const linkConnections = 10_000

func onLinks(n *testnet.Net) *testnet.Net {
	return &testnet.Net{Driver: mux.Driver{Over: n.Driver}, Host: n.Host}
}

func TestTenThousandConnectionsShareAQueuePairAtEachEnd(t *testing.T) {
	device := rxe(t)
	idle, n, ctx := countResources(t, device).QP, onLinks(device), t.Context()
	client, server := n.Provider(t, defaults), n.Provider(t, defaults)
	l := n.Listen(t, server)
	const batch = 100 // few enough for a slow guest to answer within ConnectTimeout
	for range linkConnections / batch {
		var reqs []*irp.Request
		for range batch {
			ep, err := client.NewEndpoint()
			require.NoError(t, err)
			reqs = append(reqs, ep.Connect(l.Addr().String(), cm.Params{}))
		}
		for range batch {
			ep, err := l.GetRequest(ctx)
			require.NoError(t, err)
			reqs = append(reqs, ep.Accept(cm.Params{}))
		}
		require.NoError(t, irp.WaitAll(ctx, reqs...))
	}
	active, passive := testnet.Connect(t, client, l)
	require.NoError(t, irp.WaitAll(ctx, active.Send(nil), passive.Recv(nil)))
	assert.Equal(t, linkConnections+1, server.Stats().Endpoints)
	assert.Zero(t, server.Stats().Failures)
	assert.LessOrEqual(t, countResources(t, device).QP, idle+2)
}

// linkRate has its server in another process, as cmtime does. The time covers the client's Open and
// Close, and so the link's whole life.
func linkRate(b *testing.B, device *testnet.Net, mode string) (perSecond float64) {
	addr, _ := unusedAddr(device)
	server := exec.Command(os.Args[0], "-test.run=^$", "-test.bench=LinksBesideCmtime")
	server.Env = append(os.Environ(), serverMode+"="+mode+" "+addr)
	require.NoError(b, server.Start())
	defer func() {
		assert.NoError(b, server.Process.Kill())
		_ = server.Wait() // reports the signal
	}()
	awaitListener(b, device, addr)

	bench := load.Bench{Driver: onLinks(device).Driver, Config: endpoint.Config{Sync: mode == "sync"}, InFlight: 64, Connect: addr}
	count := int64(scaled(linkConnections))
	for _, bench.Cycles = range []int64{count / 10, count} { // the first run pages the code in
		began := time.Now()
		r, err := bench.Run(b.Context(), new(atomic.Int64))
		require.NoError(b, err)
		perSecond = float64(r.Cycles) / time.Since(began).Seconds()
	}
	return perSecond
}

// BenchmarkLinksBesideCmtime reports the connection rates of mux. Run it with no test before it.
func BenchmarkLinksBesideCmtime(b *testing.B) {
	device := rxe(b)
	if mode, addr, ok := strings.Cut(os.Getenv(serverMode), " "); ok {
		serveCycles(b, onLinks(device), mode, addr)
	}
	var cmtime, async, sync float64
	for b.Loop() {
		cmtime += float64(cycles()) / cmtimeSeconds(b, device)
		async += linkRate(b, device, "async")
		sync += linkRate(b, device, "sync")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(cmtime/float64(b.N), "cmtime-cycles/s")
	b.ReportMetric(async/float64(b.N), "async-cycles/s")
	b.ReportMetric(sync/float64(b.N), "sync-cycles/s")
	b.ReportMetric(async/cmtime, "async/cmtime")
}
