package benchmarks

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// BenchmarkFreeUnderLoad measures Free of an idle endpoint on sim with 100,000 other
// items queued, beside the same with none. In both, every worker is stuck.
func BenchmarkFreeUnderLoad(b *testing.B) {
	const frees = 1000
	freeIdle := func(p *endpoint.Provider) batch {
		idle := make([]*endpoint.Endpoint, frees)
		free := timed(func() {
			for _, ep := range idle {
				ep.Free()
			}
		})
		return func() time.Duration {
			for i := range idle {
				idle[i] = newEndpoint(b, p)
			}
			return free()
		}
	}
	loaded, empty := compare(b, freeIdle(jammed(b, 100_000)), freeIdle(jammed(b, 0)))
	b.ReportMetric(loaded/frees, "loaded-ns/free")
	b.ReportMetric(empty/frees, "empty-ns/free")
	b.ReportMetric(loaded/empty, "loaded/empty-time")
}

func newEndpoint(b testing.TB, p *endpoint.Provider) *endpoint.Endpoint {
	ep, err := p.NewEndpoint()
	check(b, err)
	return ep
}

// jammed returns a provider whose workers are all stuck, with Connects queued behind.
func jammed(b *testing.B, queued int) *endpoint.Provider {
	const workers = 4
	driver := jam{Driver: sim.NewFabric(sim.Config{}), stuck: make(chan struct{}), release: make(chan struct{})}
	// No Connect waits its turn off the queue, or times out.
	p := (&testnet.Net{Driver: driver}).Provider(b, endpoint.Config{Workers: workers, MaxHandshakes: workers + queued, ConnectTimeout: 24 * time.Hour})
	for range workers + queued {
		newEndpoint(b, p).Connect("127.0.0.1:1", cm.Params{})
	}
	b.Cleanup(func() {
		defer close(driver.release)
		require.Equal(b, workers+queued, p.Stats().Requests, "the load must last to the end")
	})
	for range workers {
		<-driver.stuck
	}
	return p
}

// jam is a driver whose ids block in Resolve until release is closed.
type jam struct {
	cm.Driver
	stuck, release chan struct{}
}

func (j jam) Open(options cm.Options) (cm.Transport, error) {
	t, err := j.Driver.Open(options)
	return jamTransport{t, j}, err
}

type jamTransport struct {
	cm.Transport
	jam jam
}

func (t jamTransport) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := t.Transport.NewID(sink)
	return jamID{id, t.jam}, err
}

type jamID struct {
	cm.ID
	jam jam
}

func (id jamID) Resolve(string) (bool, error) {
	select {
	case id.jam.stuck <- struct{}{}:
	case <-id.jam.release:
	}
	<-id.jam.release
	return false, errors.New("released")
}
