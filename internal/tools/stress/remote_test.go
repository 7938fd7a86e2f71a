package stress

import (
	"context"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/tools/load"
)

// remoteDrivers has the transports that reach other processes.
var remoteDrivers = func() map[string]cm.Driver {
	drivers := map[string]cm.Driver{}
	for _, t := range load.Transports {
		if !t.Simulated {
			drivers[t.Name] = t.Driver(load.Options{})
		}
	}
	return drivers
}()

// withPeer returns a run that uses driver here, and the named transport in the peer.
func withPeer(t *testing.T, name string, driver cm.Driver) Stress {
	self, err := os.Executable()
	require.NoError(t, err)
	return Stress{
		Driver: func() cm.Driver { return driver }, Peer: []string{self, asPeer, name},
		Listen: "127.0.0.1:0", Seed: 1, Patience: time.Minute,
	}
}

// fixed plans a round in which this process connects, and sends out.
func fixed(out stream, stay time.Duration, s signals) planner {
	return func(*rand.Rand, cm.Limits) remotePlan {
		return remotePlan{
			local:   script{Out: out, SendFor: forever, Stay: stay},
			peer:    script{In: out, Listens: true, Posted: 4, Stay: forever},
			signals: s,
		}
	}
}

func TestPromisesHoldWithAPeerProcess(t *testing.T) {
	for name, driver := range remoteDrivers {
		t.Run(name, func(t *testing.T) {
			s, counts := withPeer(t, name, driver), new(Counts)
			for number := range uint64(8) {
				r := newRemoteRound(s, rand.New(rand.NewPCG(1, number)), counts, planShort)
				require.NoError(t, r.judge(t.Context()))
				assert.NotNil(t, r.child.cmd.ProcessState, "the peer is reaped")
			}
			assert.Positive(t, counts.Transfers.Load())
			assert.Positive(t, counts.Kills.Load())
			assert.Equal(t, canStop, counts.Stops.Load() > 0)
		})
	}
}

func TestTheEndOfARunCutsALongRoundShort(t *testing.T) {
	s := withPeer(t, "iwarp", remoteDrivers["iwarp"])
	for number := range uint64(4) {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		begin := time.Now()
		assert.NoError(t, newRemoteRound(s, rand.New(rand.NewPCG(1, number)), new(Counts), planLong).judge(ctx))
		assert.Less(t, time.Since(begin), longPause)
		cancel()
	}
}

func TestFaultsAreCaughtWithAPeerProcess(t *testing.T) {
	few, notices := stream{Messages: 3, Size: 8}, stream{Messages: 2, Size: 8, Writes: 3, WriteSize: 64}
	for want, c := range map[string]struct {
		faults faultyDriver
		plan   planner
	}{
		"a crash looked like an orderly end": {faultyDriver{event: hideFailures}, fixed(stream{}, forever, signals{kill: true})},
		"a silent loss":                      {faultyDriver{event: hideLosses}, fixed(few, 0, signals{stop: 200 * time.Millisecond, kill: true})},
		"a false alarm":                      {faultyDriver{event: reportLosses}, fixed(few, 0, signals{})},
		"the peer: a hole":                   {faultyDriver{post: zeroWrites}, fixed(notices, 0, signals{})},
		"this process: a hole":               {faultyDriver{post: failWrites}, fixed(notices, 0, signals{})},
	} {
		t.Run(want, func(t *testing.T) {
			if c.plan(nil, cm.Limits{}).signals.stop > 0 && !canStop {
				t.Skip("no process is stopped on this system")
			}
			c.faults.Driver = remoteDrivers["iwarp"]
			r := newRemoteRound(withPeer(t, "iwarp", c.faults), nil, new(Counts), c.plan)
			assert.ErrorContains(t, r.judge(t.Context()), want)
		})
	}
}

func TestAPeerExitsWhenItsInputEnds(t *testing.T) {
	c, err := startChild(withPeer(t, "iwarp", nil).Peer)
	require.NoError(t, err)
	defer c.close()
	require.NoError(t, c.orders.Encode(script{Addr: "127.0.0.1:0", Listens: true}))
	require.NoError(t, c.readUntil(func(r record) bool { return r.Addr != "" }))
	require.NoError(t, c.stdin.Close())
	c.readAll()
	assert.EqualError(t, c.wait(), "exit status 1")
}

func TestAPeerThatCannotStartIsReported(t *testing.T) {
	s := withPeer(t, "iwarp", remoteDrivers["iwarp"])
	s.Peer = []string{t.TempDir()}
	assert.ErrorContains(t, s.Run(t.Context(), new(Counts)), "start the peer")
}
