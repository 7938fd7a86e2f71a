package link

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

var seeds = flag.Uint64("seeds", 3, "how many mixtures of traffic to try")

// Slow receivers keep both sides near their budgets, so that credit comes and goes and crosses wants and
// invitations, while the wire stops now and then. All must arrive, and no alarm be raised.
func TestMixedTrafficAtTheBound(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			p := path{delay: time.Duration(random.IntN(3)) * time.Millisecond, buffer: 16 << 10 << random.IntN(8)}
			inWorld(t, setting{path: p, server: tight.server, client: tight.server}, func(w *world) {
				remotes := [2]cm.Remote{w.region(w.server, 1<<10).Remote(), w.region(w.client, 1<<10).Remote()}
				var running sync.WaitGroup
				for range 16 {
					active, passive := w.connect()
					var ends sync.WaitGroup
					for i, pair := range [][2]*endpoint.Endpoint{{active, passive}, {passive, active}} {
						sizes, pause := make([]int, 12), time.Duration(random.IntN(300))*time.Millisecond
						for k := range sizes {
							sizes[k] = random.IntN(128 << 10 >> (random.IntN(3) / 2 * random.IntN(18)))
						}
						ends.Go(func() { w.sendAll(pair[0], sizes, remotes[i]) })
						ends.Go(func() { w.receiveAll(pair[1], sizes, pause) })
					}
					running.Go(func() {
						ends.Wait()
						active.Free()
						assert.NoError(w, passive.NotifyDisconnect().Wait(w.ctx))
						passive.Free()
					})
				}
				for range 4 {
					wire := []*mockWire{w.wire(0), w.wire(0).peer}[random.IntN(2)]
					time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
					wire.setStopped(true)
					time.Sleep(time.Duration(random.IntN(800)) * time.Millisecond)
					wire.setStopped(false)
				}
				running.Wait()
				sleep(time.Second)
				for _, h := range []*host{w.client, w.server} {
					s := h.Stats()
					assert.Zero(w, s.Undelivered+s.Unreceived+s.BufferedBytes+int64(s.Lingering))
					assert.Zero(w, s.Failures)
				}
			})
		})
	}
}

// sendAll puts a Read or a Write behind each message.
func (w *world) sendAll(ep *endpoint.Endpoint, sizes []int, remote cm.Remote) {
	var reqs []*irp.Request
	for i, size := range sizes {
		other := []func([]byte, cm.Remote) *irp.Request{ep.Read, ep.Write}[size%2]
		reqs = append(reqs, ep.Send(numbered(i, size)), other(make([]byte, 1<<10), remote))
	}
	assert.NoError(w, irp.WaitAll(w.ctx, append(reqs, ep.Flush())...))
}

func (w *world) receiveAll(ep *endpoint.Endpoint, sizes []int, pause time.Duration) {
	for i, size := range sizes {
		time.Sleep(pause)
		buf := make([]byte, size)
		assert.NoError(w, ep.Recv(buf).Wait(w.ctx))
		assert.True(w, bytes.Equal(numbered(i, size), buf))
	}
}
