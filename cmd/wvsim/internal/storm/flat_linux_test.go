package storm

import (
	"context"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// The providers stay open throughout, since Close would hide what they had piled up.
func TestCyclesLeaveUsageFlat(t *testing.T) {
	const slack = 256 << 10 // the runtime keeps the descriptors of goroutines and sockets
	cycles := size(2000, 1_000_000)
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		client, server := n.Provider(t, endpoint.Config{}), n.Provider(t, endpoint.Config{})
		listeners := make([]*endpoint.Listener, 8)
		for i := range listeners {
			listeners[i] = n.Listen(t, server)
		}
		run := func(cycles int) usage {
			g, ctx := errgroup.WithContext(t.Context())
			for _, ln := range listeners {
				g.Go(func() (err error) {
					for i := 0; i < cycles/len(listeners) && err == nil; i++ {
						err = cycle(ctx, client, ln)
					}
					return err
				})
			}
			require.NoError(t, g.Wait())
			return settledUsage(t)
		}
		before, after := run(cycles/10), run(cycles)
		t.Logf("%d cycles: from %+v to %+v", cycles, before, after)
		assert.EventuallyWithT(t, func(c *assert.CollectT) {
			now := currentUsage(t)
			assert.LessOrEqual(c, now.heap, before.heap+slack)         // once what was busy has given its buffers back
			assert.LessOrEqual(c, now.goroutines-1, before.goroutines) // less this function's
			assert.LessOrEqual(c, now.descriptors, before.descriptors)
		}, 10*time.Second, 10*time.Millisecond)
	})
}

// cycle connects, sends a message, and frees the client's end and then the server's.
func cycle(ctx context.Context, client *endpoint.Provider, ln *endpoint.Listener) error {
	ctx, cancel := context.WithTimeout(ctx, testnet.Patience)
	defer cancel()
	active, err := client.NewEndpoint()
	if err != nil {
		return err
	}
	defer active.Free()
	connect := active.Connect(ln.Addr().String(), cm.Params{})
	passive, err := ln.GetRequest(ctx)
	if err != nil {
		return err
	}
	defer passive.Free()
	recv := passive.Recv(make([]byte, 8))
	if err := irp.WaitAll(ctx, passive.Accept(cm.Params{}), connect); err != nil {
		return err
	}
	if err := irp.WaitAll(ctx, active.Send([]byte("cycle")), recv); err != nil {
		return err
	}
	active.Free()
	return passive.NotifyDisconnect().Wait(ctx)
}

type usage struct {
	heap                    uint64
	goroutines, descriptors int
}

// settledUsage lets the transport finish closing in the background.
func settledUsage(t *testing.T) usage {
	for last := currentUsage(t); ; {
		time.Sleep(10 * time.Millisecond)
		now := currentUsage(t)
		if now.goroutines >= last.goroutines && now.descriptors >= last.descriptors {
			return now
		}
		last = now
	}
}

func currentUsage(t *testing.T) usage {
	runtime.GC()
	runtime.GC() // A sync.Pool keeps its buffers through the first.
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	descriptors, err := os.ReadDir("/proc/self/fd")
	assert.NoError(t, err)
	return usage{m.HeapAlloc, runtime.NumGoroutine(), len(descriptors)}
}
