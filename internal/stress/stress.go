// Package stress runs random operations and faults against providers, and checks the
// promises of package endpoint.
//
// A run is a series of rounds. Each opens two providers, has a few connections live
// their lives between them, and tears all down. The seed fixes what each round attempts;
// the interleaving is the scheduler's.
package stress

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
)

// Stress describes a run.
type Stress struct {
	// Driver is called for each round. If it returns a *sim.Fabric, faults are injected, and
	// half of the rounds use a fabric with a seed in its place.
	Driver func() cm.Driver
	// Listen is the server's address.
	Listen string
	Seed   uint64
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
	// Disruptions are the untimely calls of Cancel, Disconnect, Free, Close and Shutdown.
	Disruptions atomic.Int64
	// Faults were injected into the fabric.
	Faults atomic.Int64
	// Losses counts the connections that were reported as undelivered.
	Losses atomic.Int64
}

// Run runs whole rounds, at least one, until ctx ends or a promise is broken. It counts
// the process's goroutines and descriptors, so nothing else should be adding to them.
// A round that hangs is left behind, and the error has every goroutine's stack.
func (s Stress) Run(ctx context.Context, counts *Counts) error {
	s.Patience = cmp.Or(s.Patience, time.Minute)
	var first usage
	for number := uint64(1); number == 1 || ctx.Err() == nil; number++ {
		if err := s.watch(newRound(s, rand.New(rand.NewPCG(s.Seed, number)), counts)); err != nil {
			return fmt.Errorf("seed %d, round %d: %w", s.Seed, number, err)
		}
		if counts.Rounds.Add(1); number == 1 {
			first = currentUsage() // by now the runtime has opened what it keeps
		}
	}
	for deadline := time.Now().Add(s.Patience); currentUsage().exceeds(first); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("seed %d: a leak: %+v after the first round, and %+v after the last\n\n%s", s.Seed, first, currentUsage(), stacks())
		}
	}
	return nil
}

func (s Stress) watch(r *round) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.run()
	}()
	select {
	case <-done:
	case <-time.After(s.Patience):
		r.fail("a hang: the round is not over after %v\n\n%s", s.Patience, stacks())
	}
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
