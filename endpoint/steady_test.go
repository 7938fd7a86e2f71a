//go:build !race

package endpoint_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// The count is of the whole process, so it covers both sides and their transports. The race
// detector would add its own, and a seeded fabric copies what it delays.
func TestNetSteadyUseAllocatesNothing(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := newPooled(t, n, 16, 8192)
		if _, simulated := n.Driver.(*sim.Fabric); simulated && p.client.Limits().CompletesEarly {
			t.Skip("a seeded fabric")
		}
		active, _ := p.connect()
		remote := register(t, p.server, make([]byte, 4096), readWrite).Remote()
		header, payload, back := make([]byte, 16), make([]byte, 4096), make([]byte, 4096)
		b, port, completions := active.NewBatch(), irp.NewPort(), make([]irp.Completion, 1)
		for name, wait := range map[string]func(*irp.Request) error{
			"Wait":  func(req *irp.Request) error { return req.Wait(p.ctx) },
			"Await": func(req *irp.Request) error { return req.Await(p.ctx) },
			"Port": func(req *irp.Request) error {
				notified := req.Notify(port, 0)
				_, err := port.Wait(p.ctx, completions)
				return errors.Join(notified, err, completions[0].Err)
			},
		} {
			var failure error
			round := func() {
				for range 4 {
					b.Write(payload, remote)
					b.Send(header, payload)
				}
				b.Read(back, remote)
				failure = errors.Join(failure, wait(b.Post()))
				for range 4 {
					m, err := p.Next(p.ctx)
					failure = errors.Join(failure, err, m.Err, m.Release())
				}
			}
			for range 50 {
				round()
			}
			assert.Zero(t, testing.AllocsPerRun(200, round), "%s, on one processor", name)
			assert.Zero(t, allocsPerRun(200, round), name)
			require.NoError(t, failure)
		}
	})
}

// allocsPerRun is like that of package testing, but leaves waiters the processors to poll on.
func allocsPerRun(runs uint64, f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range runs {
		f()
	}
	runtime.ReadMemStats(&after)
	return (after.Mallocs - before.Mallocs) / runs
}
