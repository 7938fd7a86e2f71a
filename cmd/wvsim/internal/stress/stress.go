// Package stress runs random operations and faults against providers, and checks the
// promises of package endpoint.
//
// A run is a series of rounds. Most open two providers, have a few connections live their
// lives between them, and tear all down: see round.go. A remote round has one connection with
// a second process, which may be slow, stopped or killed: see remote.go. The ends of both kinds are
// those of end.go, and are held to the rule in delivery.go.
// A stream round has connections of package rdmanet: see streams.go. On auto, rounds of each
// kind have their wires cut: see cuts.go. The seed fixes what each round attempts; the interleaving is the scheduler's.
package stress

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm"
)

// Stress describes a run.
type Stress struct {
	// Driver is called for each round. If it returns a *sim.Fabric, or mux over one, faults are
	// injected, and half of the rounds use a fabric with a seed in its place.
	Driver func() cm.Driver
	// Listen is the server's address.
	Listen string
	// Peer returns the command of a process that calls [RunPeer] with a driver of the same
	// kind. If it is nil, all rounds stay in this process.
	Peer func() *exec.Cmd
	Seed uint64
	// Patience is how long a round may take before it counts as hung. The default is a minute.
	Patience time.Duration
}

// Counts is what a run has done. It may be read meanwhile.
type Counts struct {
	Rounds Count `json:"rounds"`
	// Connections were established, and Transfers succeeded with Bytes in all.
	Connections Count `json:"connections"`
	Transfers   Count `json:"transfers"`
	Bytes       Count `json:"bytes"`
	// Requests counts those of every kind and result.
	Requests Count `json:"requests"`
	// Disruptions are the untimely calls of Cancel, Disconnect, Free, Close and Shutdown.
	Disruptions Count `json:"disruptions"`
	// Faults were injected into the fabric.
	Faults Count `json:"faults"`
	// Cuts counts the times that the wires of auto's links were cut, in either process.
	Cuts Count `json:"cuts"`
	// Losses counts the connections that were reported as undelivered.
	Losses Count `json:"losses"`
	// Peers counts the rounds with a second process, and Stops and Kills what was done to those.
	Peers Count `json:"peers"`
	Stops Count `json:"stops"`
	Kills Count `json:"kills"`

	// With these, a test sees that rounds use batches, ports, receive pools, rdmanet, the
	// verbs that not every transport has, and direct transfers.
	batches, completions, pooled, streams, verbs, directBytes Count
}

// Count is a counter that JSON has as a number.
type Count struct{ atomic.Int64 }

// MarshalJSON implements [json.Marshaler].
func (c *Count) MarshalJSON() ([]byte, error) { return json.Marshal(c.Load()) }

// Run runs whole rounds, at least one, until ctx ends or a promise is broken. It counts
// the process's goroutines and descriptors, so nothing else should be adding to them.
// A round that hangs is left behind, and the error has every goroutine's stack.
func (s Stress) Run(ctx context.Context, counts *Counts) error {
	s.Patience = cmp.Or(s.Patience, time.Minute)
	if err := s.runRound(1, counts); err != nil {
		return err
	}
	first := currentUsage() // by now the runtime has opened what it keeps
	if err := s.runRest(ctx, counts); err != nil {
		return err
	}
	for deadline := time.Now().Add(s.Patience); currentUsage().exceeds(first); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("seed %d: a leak: %+v after the first round, and %+v after the last\n\n%s", s.Seed, first, currentUsage(), stacks())
		}
	}
	return nil
}

const (
	// remoteShare is how many rounds there are for each with a peer process, which takes about
	// as long as the others together.
	remoteShare = 12
	// longRounds is how many long rounds run at once. They mostly sleep, so they run beside the others.
	longRounds = 3
)

// runRest runs the rounds after the first.
func (s Stress) runRest(ctx context.Context, counts *Counts) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	long, ctx := errgroup.WithContext(ctx)
	var busy atomic.Int64
	var err error
	for number, longs := uint64(2), uint64(0); err == nil && ctx.Err() == nil; number++ {
		if s.Peer != nil && busy.Load() < longRounds {
			longs++
			busy.Add(1)
			// A new process holds its parent's sockets for a moment. It starts between two
			// rounds, so that it keeps none from listening at the last one's address.
			r := newRemoteRound(s.newRound(fmt.Sprint("long round ", longs), ^s.Seed, longs, counts), planLong)
			long.Go(func() error {
				defer busy.Add(-1)
				return r.judge(ctx)
			})
		}
		if s.Peer == nil || number%remoteShare != 0 {
			err = s.runRound(number, counts)
		} else if r := newRemoteRound(s.newRound(fmt.Sprint("round ", number), s.Seed, number, counts), planShort); r.killsClient() {
			long.Go(func() error { return r.judge(context.Background()) })
		} else {
			err = r.judge(context.Background())
		}
		if err == nil && number%streamShare == 0 {
			err = s.runStreams(number/streamShare, counts)
		}
	}
	stop()
	return errors.Join(err, long.Wait())
}

func (s Stress) runRound(number uint64, counts *Counts) error {
	r := s.newRound(fmt.Sprint("round ", number), s.Seed, number, counts)
	r.watch(r.run)
	return r.verdict()
}

func stacks() string {
	var b strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&b, 1) // a Builder never fails
	return b.String()
}

type usage struct{ goroutines, descriptors int }

func currentUsage() usage {
	descriptors, _ := os.ReadDir("/dev/fd") // Windows has none
	return usage{runtime.NumGoroutine(), len(descriptors)}
}

func (u usage) exceeds(limit usage) bool {
	return u.goroutines > limit.goroutines || u.descriptors > limit.descriptors
}
