package stress

import (
	"cmp"
	"context"
	"log"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// asPeer, followed by a transport's name, makes the test binary act as the peer process.
const asPeer = "as-peer"

func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != asPeer {
		goleak.VerifyTestMain(m)
		return
	}
	if err := RunPeer(named.Driver{Transport: os.Args[2]}); err != nil {
		log.Fatal(err)
	}
}

// runRounds runs s until it fails or has done that many rounds.
func runRounds(t *testing.T, s Stress, rounds int64) (*Counts, error) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	counts, driver := new(Counts), s.Driver
	s.Driver = func() cm.Driver {
		if counts.Rounds.Load() >= rounds-1 {
			stop()
		}
		return driver()
	}
	return counts, s.Run(ctx, counts)
}

func TestPromisesHold(t *testing.T) {
	for _, transport := range testnet.Transports {
		t.Run(transport.Name, func(t *testing.T) {
			s := Stress{Driver: func() cm.Driver { return transport.Driver(t) }, Listen: transport.Net(t).AnyPort(), Seed: 1}
			counts, err := runRounds(t, s, 30)
			require.NoError(t, err)
			assert.Positive(t, counts.Connections.Load())
			assert.Positive(t, counts.Transfers.Load())
			assert.Positive(t, counts.batches.Load())
			assert.Positive(t, counts.streams.Load())
			assert.Positive(t, counts.verbs.Load())
			assert.Positive(t, counts.completions.Load())
			assert.Equal(t, transport.Net(t).Provider(t, endpoint.Config{}).Limits().RecvPools, counts.pooled.Load() > 0)
			assert.Positive(t, counts.Disruptions.Load())
			if transport.Name == "mux+sim" {
				t.Log(counts.directBytes.Load(), "bytes were direct")
				assert.Positive(t, counts.directBytes.Load())
			}
			assert.Equal(t, strings.HasSuffix(transport.Name, "sim"), counts.Faults.Load() > 0)
			assert.Equal(t, strings.HasPrefix(transport.Name, "auto"), counts.Cuts.Load() > 0)
		})
	}
}

func TestFaultyTransportsAreCaught(t *testing.T) {
	for want, post := range map[string]poster{
		"wrong data in":        zeroSends,
		"failed for no reason": func(realID, *cm.Op) error { return cm.ErrLimit },
	} {
		t.Run(want, func(t *testing.T) {
			_, err := runRounds(t, faulty(post), 100)
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestAHangIsReportedWithStacks(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	s := faulty(func(id realID, op *cm.Op) error {
		<-release
		return id.Post(op)
	})
	s.Patience = 200 * time.Millisecond
	_, err := runRounds(t, s, 100)
	assert.ErrorContains(t, err, "a hang")
	assert.ErrorContains(t, err, "TestAHangIsReportedWithStacks")
}

func TestALeakedGoroutineIsCaught(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	s := faulty(func(id realID, op *cm.Op) error {
		go func() { <-release }()
		return id.Post(op)
	})
	s.Patience = 300 * time.Millisecond
	_, err := runRounds(t, s, 5)
	assert.ErrorContains(t, err, "TestALeakedGoroutineIsCaught")
}

// zeroSends has each Send carry zeros.
func zeroSends(id realID, op *cm.Op) error {
	if op.Kind == cm.OpSend {
		op.Buf = make([]byte, len(op.Buf))
	}
	return id.Post(op)
}

// zeroWrites has each Write carry zeros.
func zeroWrites(id realID, op *cm.Op) error {
	if op.Kind == cm.OpWrite {
		op.Buf = make([]byte, len(op.Buf))
	}
	return id.Post(op)
}

// loseSends has each Send succeed, and ends the connection in its place.
func loseSends(id realID, op *cm.Op) error {
	if op.Kind != cm.OpSend {
		return id.Post(op)
	}
	err := id.Post(standIn(op, nil))
	id.Disconnect(nil)
	id.sink.Event(cm.Event{Kind: cm.EventEnded})
	return err
}

// standIn moves nothing, and completes op at its turn: with its own error, or else with result.
func standIn(op *cm.Op, result error) *cm.Op {
	return &cm.Op{Kind: cm.OpWrite, Done: completer(func(_ int, err error) { op.Done.Complete(len(op.Buf), cmp.Or(err, result)) })}
}

func plainSends(id realID, op *cm.Op) error {
	op.Info = cm.MessageInfo{}
	return id.Post(op)
}

func addTwice(id realID, op *cm.Op) error {
	op.Operand *= 2
	return id.Post(op)
}

// failWrites fails each Write that is not empty, and leaves the connection up.
func failWrites(id realID, op *cm.Op) error {
	if op.Kind != cm.OpWrite || len(op.Buf) == 0 {
		return id.Post(op)
	}
	return id.Post(standIn(op, cm.ErrDisconnected))
}

// This goes on after a round has failed, since another check may have been the first to.
func TestFalseReportsAreCaught(t *testing.T) {
	for want, driver := range map[string]faultyDriver{
		"when a later send arrived":        {post: zeroWrites},
		"when a later Flush succeeded":     {post: zeroWrites},
		"a nil end hides":                  {post: zeroWrites},
		"a silent loss":                    {post: zeroWrites},
		"wrong data in a recv":             {post: zeroSends},
		"from the pool":                    {post: zeroSends},
		"wrong data about a message":       {post: plainSends},
		"wrong data in a compare and swap": {post: addTwice},
		"a lost message":                   {post: loseSends},
		"a hole":                           {post: failWrites},
		"a false alarm":                    {event: reportLosses},
	} {
		t.Run(want, func(t *testing.T) {
			s := Stress{Listen: "127.0.0.1:0", Patience: time.Minute, Driver: func() cm.Driver {
				driver.Driver = sim.NewFabric(sim.Config{Seed: 1})
				return driver
			}}
			for number := range uint64(200) {
				if err := s.runRound(number, new(Counts)); err != nil && strings.Contains(err.Error(), want) {
					return
				}
			}
			t.Error("no round failed that way")
		})
	}
}

func TestSomePlansHaveADeepBurst(t *testing.T) {
	limits := cm.Limits{QueueDepth: 8, MaxMessage: maxSize, EarlyMessages: true}
	rng := rand.New(rand.NewPCG(1, 1))
	longest := 0
	for range 100 {
		p, _ := newPlans(rng, limits, nil)
		longest = max(longest, len(p.transfers))
	}
	assert.Greater(t, longest, 2*3*limits.QueueDepth)
}
