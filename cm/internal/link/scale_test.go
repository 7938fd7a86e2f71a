package link_test

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func heap() int64 {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// roundTrips returns the median and the 99th percentile.
func roundTrips(t *testing.T, active *endpoint.Endpoint) (median, tail time.Duration) {
	ctx, buf := testnet.Context(t), make([]byte, 64)
	times := make([]time.Duration, 20000)
	for i := range times {
		began := time.Now()
		if err := active.Send(buf).Wait(ctx); err != nil {
			require.NoError(t, err)
		}
		err := active.Recv(buf).Wait(ctx)
		times[i] = time.Since(began)
		require.NoError(t, err)
	}
	slices.Sort(times)
	return times[len(times)/2], times[len(times)*99/100]
}

// Both sides are in this process, so the heap also has the clients' endpoints and their pending Sends.
func TestOneClientStalls100000Connections(t *testing.T) {
	if !*link.Long {
		t.Skip("needs -long")
	}
	const connections, sends, size = 100_000, 4, 16 << 10
	// An end has 2 KiB, and then its queues and requests.
	const perConnection = 2 * (4 << 10)
	n := &testnet.Net{Driver: auto.Driver{}, Host: "127.0.0.1", MayLose: true}
	config := endpoint.Config{MaxEndpoints: 2 * connections}
	server, greedy := n.Provider(t, config), n.Provider(t, config)
	ln, ctx := n.Listen(t, server), testnet.Context(t)
	active, passive := testnet.Connect(t, n.Provider(t, config), ln)
	go func() {
		buf := make([]byte, 64)
		for passive.Recv(buf).Wait(ctx) == nil {
			_ = passive.Send(buf).Wait(ctx) // After a failure, the next Recv fails too.
		}
	}()
	usual, usualTail := roundTrips(t, active)

	start, eps := heap(), make([]*endpoint.Endpoint, connections)
	for i := range eps {
		var err error
		eps[i], err = greedy.NewEndpoint()
		require.NoError(t, err)
		connect := eps[i].Connect(ln.Addr().String(), cm.Params{})
		ep, err := ln.GetRequest(ctx)
		require.NoError(t, err)
		ep.Accept(cm.Params{})
		require.NoError(t, connect.Wait(ctx))
	}
	idle, message := heap(), make([]byte, size)
	for range sends {
		for _, ep := range eps {
			ep.Send(message)
		}
	}
	require.Eventually(t, func() bool { return server.Stats().OverBudget == connections }, testnet.Patience, time.Second)
	stalled, held := heap(), server.Stats().BufferedBytes
	median, tail := roundTrips(t, active)

	t.Logf("%d MiB offered, %d MiB buffered; the heap grew by %d MiB for the idle connections, and by %d MiB in all",
		connections*sends*size>>20, held>>20, (idle-start)>>20, (stalled-start)>>20)
	t.Logf("another client's round trips: median %v, 99%% %v; before: %v, %v", median, tail, usual, usualTail)
	assert.InDelta(t, cm.DefaultBudget/2, held, cm.DefaultBudget/64)
	assert.Less(t, stalled-start, held+connections*perConnection)
	assert.Less(t, median, 3*usual)
}
