package endpointtest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/endpointtest"
	"github.com/wv/wv/irp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// trial is a test whose failures are kept instead of reported.
type trial struct {
	testing.TB
	cleanups []func()
	failures []string
}

func (t *trial) Helper()          {}
func (t *trial) Cleanup(f func()) { t.cleanups = append(t.cleanups, f) }
func (t *trial) Errorf(format string, args ...any) {
	t.failures = append(t.failures, fmt.Sprintf(format, args...))
}

func (t *trial) end() []string {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
	return t.failures
}

func (t *trial) open() *endpoint.Provider {
	return endpointtest.Open(t, endpointtest.Fabric(t, sim.Config{}), endpoint.Config{})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// here returns its caller's place, once the arguments have been made on that line.
func here(...any) string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d ", file, line)
}

func TestNamesEachLeakAndItsOrigin(t *testing.T) {
	for name, c := range map[string]struct {
		kind string
		leak func(*endpoint.Provider) string
	}{
		"endpoint": {"endpoint", func(p *endpoint.Provider) string { return here(p.NewEndpoint()) }},
		"listener": {"listener", func(p *endpoint.Provider) string { return here(p.Listen(":0")) }},
		"region":   {"region", func(p *endpoint.Provider) string { return here(p.Alloc(8, cm.Local)) }},
		"request": {"request", func(p *endpoint.Provider) string {
			ep := must(p.NewEndpoint())
			return here(ep.Recv(nil))
		}},
		"pool": {"receive pool", func(p *endpoint.Provider) string { return here(p.NewRecvPool(1, 8)) }},
		"pool behind Close": {"receive pool", func(p *endpoint.Provider) string {
			defer p.Close()
			return here(p.NewRecvPool(1, 8))
		}},
		"incoming endpoint": {"endpoint", func(p *endpoint.Provider) string {
			l, client := must(p.Listen(":1")), must(p.NewEndpoint())
			defer l.Close()
			defer client.Free()
			client.Connect(":1", cm.Params{})
			return here(l.GetRequest(context.Background()))
		}},
		"endpoint behind Close": {"endpoint", func(p *endpoint.Provider) string {
			defer p.Close()
			return here(p.NewEndpoint())
		}},
		"listener behind Close": {"listener", func(p *endpoint.Provider) string {
			defer p.Close()
			return here(p.Listen(":0"))
		}},
		"region behind Close": {"region", func(p *endpoint.Provider) string {
			defer p.Close()
			return here(p.Alloc(8, cm.RemoteRead))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				trial := &trial{TB: t}
				origin := c.leak(trial.open())
				assert.Contains(t, strings.Join(trial.end(), "\n"), "leaked "+c.kind+", made at\n\t"+origin)
			})
		})
	}
}

func TestBlamesOnlyTheTestThatStartedAGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		innocent, guilty := &trial{TB: t}, &trial{TB: t}
		innocent.open()
		stop, origin := make(chan struct{}), make(chan string, 1)
		defer close(stop)
		go func() {
			guilty.open()
			guilty.open()
			go func(at string) { origin <- at; <-stop }(here())
		}()
		at := <-origin
		assert.Empty(t, innocent.end())
		failures := guilty.end()
		require.Len(t, failures, 1)
		assert.Contains(t, failures[0], "leaked goroutine")
		_, creator, _ := strings.Cut(failures[0], "created by")
		assert.Contains(t, creator, at)
	})
}

func TestDoesNotBlameTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		trial := &trial{TB: t}
		p := trial.open()
		must(p.Listen(":1"))
		client := must(p.NewEndpoint())
		client.Connect(":1", cm.Params{})
		synctest.Wait()
		client.Free()
		require.Equal(t, 1, p.Stats().Endpoints)
		failures := trial.end()
		require.Len(t, failures, 1)
		assert.Contains(t, failures[0], "leaked listener")
	})
}

func TestWaitsForAServiceThatIsStopping(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := endpointtest.Open(t, endpointtest.Fabric(t, sim.Config{}), endpoint.Config{})
		ep, region := must(p.NewEndpoint()), must(p.Alloc(8, cm.Local))
		ep.Recv(region.Bytes())
		go func() {
			<-t.Context().Done()
			time.Sleep(time.Second)
			ep.Free()
			assert.NoError(t, region.Close())
			time.Sleep(time.Second)
		}()
	})
}

// keepsFaults is a device whose faults outlast the test's end.
type keepsFaults struct{ cm.Driver }

func (keepsFaults) Clear() {}

func TestNamesTheLastPostOfAPendingBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		trial := &trial{TB: t}
		nic := endpointtest.Fabric(trial, sim.Config{}).NewDevice()
		p := endpointtest.Open(trial, keepsFaults{nic}, endpoint.Config{})
		l, client := must(p.Listen(":1")), must(p.NewEndpoint())
		connect := client.Connect(":1", cm.Params{})
		require.NoError(t, irp.WaitAll(t.Context(), must(l.GetRequest(t.Context())).Accept(cm.Params{}), connect))
		b := client.NewBatch()
		require.NoError(t, b.Post().Wait(t.Context()))
		nic.Stall()
		origin := here(b.Post())
		assert.Contains(t, strings.Join(trial.end(), "\n"), "leaked request, made at\n\t"+origin)
	})
}

// A batch and a port hold nothing, and a pool's Close takes back its messages.
func TestDoesNotBlameWhatNeedsNoClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		trial := &trial{TB: t}
		p := trial.open()
		pool, l, client := must(p.NewRecvPool(2, 8)), must(p.Listen(":1")), must(p.NewEndpoint())
		connect := client.Connect(":1", cm.Params{})
		server := must(l.GetRequest(t.Context()))
		require.NoError(t, server.RecvFrom(pool))
		require.NoError(t, irp.WaitAll(t.Context(), server.Accept(cm.Params{}), connect))
		b := client.NewBatch()
		b.Send([]byte("posted"))
		require.NoError(t, b.Post().Notify(irp.NewPort(), 0))
		must(pool.Next(t.Context()))
		b.Send([]byte("not posted"))
		client.Free()
		server.Free()
		require.NoError(t, errors.Join(l.Close(), pool.Close()))
		assert.Empty(t, trial.end())
	})
}

func TestShortensALongReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		trial := &trial{TB: t}
		p := trial.open()
		for range 25 {
			must(p.NewEndpoint())
		}
		assert.Equal(t, []string{"endpointtest: and 15 more"}, trial.end()[10:])
	})
}

func TestFabricReportsABreach(t *testing.T) {
	trial := &trial{TB: t}
	transport := must(endpointtest.Fabric(trial, sim.Config{}).Open(cm.Options{}))
	_, _ = transport.Close(context.Background()), transport.Close(context.Background())
	assert.Equal(t, []string{"endpointtest: sim: Close on a closed transport"}, trial.end())
}
