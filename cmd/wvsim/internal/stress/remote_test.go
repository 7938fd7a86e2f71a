package stress

import (
	"context"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/internal/child"
)

// withPeer returns a run that uses driver here, and the named transport in the peer.
func withPeer(name string, driver cm.Driver) Stress {
	return Stress{
		Driver: func() cm.Driver { return driver }, Peer: func() *exec.Cmd { return child.Self(asPeer, name) },
		Listen: harness.AnyPort, Seed: 1, Patience: time.Minute,
	}
}

// fixed plans a round in which this process connects, and sends out.
func fixed(out stream, stay time.Duration, s signals) planner {
	return func(*rand.Rand, cm.Limits) remotePlan {
		return remotePlan{
			local:   script{Out: out, SendFor: forever, Stay: stay},
			peer:    script{Listens: true, Posted: 4, Stay: forever},
			signals: s,
		}
	}
}

func TestPromisesHoldWithAPeerProcess(t *testing.T) {
	for _, name := range []string{"auto", "iwarp", "shm"} {
		t.Run(name, func(t *testing.T) {
			if name == "shm" && runtime.GOOS != "linux" {
				t.Skip("shm needs Linux")
			}
			s, counts := withPeer(name, named.Driver{Transport: name}), new(Counts)
			for number := range uint64(8) {
				r := newRemoteRound(s.newRound("", 1, number, counts), planShort)
				if r.killsClient() {
					r.plan.local.CutSeed = 0 // On shared memory a crash shows at once, and on TCP only after seconds.
				}
				require.NoError(t, r.judge(t.Context()))
				assert.ErrorIs(t, r.process.Send(""), os.ErrClosed, "the peer is reaped")
			}
			assert.Positive(t, counts.Transfers.Load())
			assert.Positive(t, counts.Kills.Load())
			assert.Equal(t, child.CanPause, counts.Stops.Load() > 0)
		})
	}
}

func TestTheEndOfARunCutsALongRoundShort(t *testing.T) {
	s := withPeer("iwarp", iwarp.Driver{})
	for number := range uint64(4) {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		begin := time.Now()
		assert.NoError(t, newRemoteRound(s.newRound("", 1, number, new(Counts)), planLong).judge(ctx))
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
		"a silent loss":                      {faultyDriver{event: hideLosses}, fixed(few, 0, signals{stop: 100 * time.Millisecond, kill: true})},
		"a false alarm":                      {faultyDriver{event: reportLosses}, fixed(few, 0, signals{})},
		"the peer: a write was not in place": {faultyDriver{post: zeroWrites}, fixed(notices, 0, signals{})},
		"this process: a hole":               {faultyDriver{post: failWrites}, fixed(notices, 0, signals{})},
	} {
		t.Run(want, func(t *testing.T) {
			if c.plan(nil, cm.Limits{}).signals.stop > 0 && !child.CanPause {
				t.Skip("no process is stopped on this system")
			}
			c.faults.Driver = iwarp.Driver{}
			r := newRemoteRound(withPeer("iwarp", c.faults).newRound("", 1, 1, new(Counts)), c.plan)
			assert.ErrorContains(t, r.judge(t.Context()), want)
		})
	}
}

func TestAPeerExitsWhenItsInputEnds(t *testing.T) {
	peer, err := child.Start(child.Self(asPeer, "iwarp"))
	require.NoError(t, err)
	require.NoError(t, peer.Send(`{"Own": {"Address": "127.0.0.1:0", "Listens": true}}`))
	_, err = peer.Receive()
	require.NoError(t, err)
	assert.ErrorContains(t, peer.Stop(), "exit status 1")
}

func TestAPeerThatCannotStartIsReported(t *testing.T) {
	s := withPeer("iwarp", iwarp.Driver{})
	s.Peer = func() *exec.Cmd { return exec.Command(t.TempDir()) }
	assert.ErrorContains(t, s.Run(t.Context(), new(Counts)), "start the peer")
}
