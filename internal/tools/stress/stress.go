// Package stress runs random operations and faults against providers, and checks the
// promises of package endpoint.
//
// A run is a series of rounds. Most open two providers, have a few connections live their
// lives between them, and tear all down: see round.go. A remote round has one connection with
// a second process, which may be slow, stopped or killed: see remote.go. Both kinds are held to
// the rule in delivery.go. A stream round has connections of package rdmanet: see streams.go. The
// seed fixes what each round attempts; the interleaving is the scheduler's.
package stress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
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
	// Peer is the command line of a process that calls [RunPeer] with a driver of the same
	// kind. If it is nil, all rounds stay in this process.
	Peer []string
	Seed uint64
	// Patience is how long a round may take before it counts as hung. The default is a minute.
	Patience time.Duration
}

// Counts is what a run has done. It may be read meanwhile.
type Counts struct {
	Rounds atomic.Int64
	// Connections were established, and Transfers succeeded with Bytes in all.
	Connections, Transfers, Bytes atomic.Int64
	// Requests counts those of every kind and result.
	Requests atomic.Int64
	// Batches were posted, Completions came from ports, and Pooled messages from receive pools.
	Batches, Completions, Pooled atomic.Int64
	// Streams are those of the connections that rdmanet made.
	Streams atomic.Int64
	// Verbs counts the atomics, and the Sends with immediate data or a key to invalidate.
	Verbs atomic.Int64
	// Disruptions are the untimely calls of Cancel, Disconnect, Free, Close and Shutdown.
	Disruptions atomic.Int64
	// Faults were injected into the fabric.
	Faults atomic.Int64
	// Losses counts the connections that were reported as undelivered.
	Losses atomic.Int64
	// Peers counts the rounds with a second process, and Stops and Kills what was done to those.
	Peers, Stops, Kills atomic.Int64
}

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
			r := newRemoteRound(s, rand.New(rand.NewPCG(^s.Seed, longs)), counts, planLong)
			name := fmt.Sprint("long round ", longs)
			long.Go(func() error {
				defer busy.Add(-1)
				return s.blame(name, r.judge(ctx))
			})
		}
		err = s.runRound(number, counts)
		if err == nil && number%streamShare == 0 {
			err = s.runStreams(number/streamShare, counts)
		}
	}
	stop()
	return errors.Join(err, long.Wait())
}

func (s Stress) runRound(number uint64, counts *Counts) error {
	rng := rand.New(rand.NewPCG(s.Seed, number))
	var err error
	if s.Peer != nil && number%remoteShare == 0 {
		err = newRemoteRound(s, rng, counts, planShort).judge(context.Background())
	} else {
		r := newRound(s, rng, counts)
		s.watch(&r.findings, r.run)
		err = r.verdict()
	}
	if err == nil {
		counts.Rounds.Add(1)
	}
	return s.blame(fmt.Sprint("round ", number), err)
}

func (s Stress) blame(round string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("seed %d, %s: %w", s.Seed, round, err)
}

// watch fails a round whose run does not return in time.
func (s Stress) watch(f *findings, run func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		run()
	}()
	select {
	case <-done:
	case <-time.After(s.Patience):
		f.fail("a hang: the round is not over after %v\n\n%s", s.Patience, stacks())
	}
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
