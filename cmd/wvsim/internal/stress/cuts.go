package stress

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
)

// cuts cuts the wires of auto's links at random. That counts as no disturbance, so every check still holds.
// A nil *cuts does nothing.
type cuts struct {
	cutter  auto.Cutter
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// planCuts returns the seed of a round's cuts, or 0 for none.
func planCuts(rng *rand.Rand, driver cm.Driver) uint64 {
	if _, isAuto := driver.(auto.Driver); !isAuto {
		return 0
	}
	return pick(rng, 0, rng.Uint64()|1)
}

// withCuts returns a driver whose wires start can cut, unless seed is 0.
func withCuts(driver cm.Driver, seed uint64) (cm.Driver, *cuts) {
	d, isAuto := driver.(auto.Driver)
	if !isAuto || seed == 0 {
		return driver, nil
	}
	c := new(cuts)
	d.Cutter = &c.cutter
	return d, c
}

// start calls count for each cut that finds a link. The pauses grow, so that some cuts come while a
// link resumes, and yet a long round gets on.
func (c *cuts) start(seed uint64, count func()) {
	if c == nil {
		return
	}
	var ctx context.Context
	ctx, c.cancel = context.WithCancel(context.Background())
	rng := rand.New(rand.NewPCG(seed, 0))
	c.running.Go(func() {
		for longest := time.Millisecond; ; longest += longest / 4 {
			sleep(ctx, time.Duration(rng.Int64N(int64(longest))))
			if ctx.Err() != nil {
				return
			}
			if links := c.cutter.Cut(); links > 0 {
				count()
			}
		}
	})
}

// stop returns when the links have resumed. It comes before the listener closes, since a client
// resumes by dialling that. It may be called again, and concurrently.
func (c *cuts) stop() {
	if c == nil || c.cancel == nil {
		return
	}
	c.cancel()
	c.running.Wait()
	for !c.cutter.Mended() {
		time.Sleep(100 * time.Microsecond)
	}
}
