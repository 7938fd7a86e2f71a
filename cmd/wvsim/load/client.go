package load

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/meter"
	"github.com/wv/wv/irp"
)

// A cycle's private data is the run's token and then the cycle's number. The token starts with a
// mark, and the rest of it is random.
const (
	mark      = "wv bench"
	tokenSize = 24
	dataSize  = tokenSize + 8
)

// IsRequest reports whether private data is that of a cycle, which sends no message.
func IsRequest(data []byte) bool { return bytes.HasPrefix(data, []byte(mark)) }

// maxFinishers is how many goroutines wait for and free each side's endpoints. A few
// keep one slow cycle from holding up the rest; one for each would cost a wake-up a cycle.
const maxFinishers = 4

// client is the active side of a bench. One goroutine issues the Connects and hands
// them to finishers, which last for the whole run so that no cycle grows a stack.
type client struct {
	Bench
	token [tokenSize]byte
	epoch time.Time // times are offsets from it, which cost one clock reading

	calls     calls
	latency   meter.Histogram
	succeeded *atomic.Int64
	failures  harness.Failures
	streak    atomic.Int64 // failures since the last success
	gaveUp    atomic.Bool
	giveUp    context.CancelFunc // ends the run's context
}

// cycle is a Connect under way.
type cycle struct {
	ep      *endpoint.Endpoint
	connect *irp.Request
	number  int64
	began   time.Duration
}

// run returns when every endpoint that it made is freed.
func (c *client) run(ctx context.Context, p *endpoint.Provider, addr string) {
	c.epoch, c.Connect = time.Now(), addr
	window := make(chan struct{}, c.InFlight)
	started := make(chan cycle, c.InFlight)
	var finishers sync.WaitGroup
	for range min(c.InFlight, maxFinishers) {
		finishers.Go(func() {
			for cy := range started {
				c.finish(ctx, cy)
				<-window
			}
		})
	}

	data := make([]byte, 0, dataSize)
	for number := range c.Cycles {
		window <- struct{}{}
		if ctx.Err() != nil {
			break
		}
		ep, err := p.NewEndpoint()
		if err != nil {
			c.fail(err)
			<-window
			continue
		}
		params := cm.Params{PrivateData: c.appendData(data, number)}
		began := time.Since(c.epoch)
		connect := ep.Connect(c.Connect, params)
		c.calls.add(time.Since(c.epoch) - began)
		started <- cycle{ep, connect, number, began}
	}
	close(started)
	finishers.Wait()
}

func (c *client) appendData(b []byte, number int64) []byte {
	return binary.BigEndian.AppendUint64(append(b, c.token[:]...), uint64(number))
}

func (c *client) finish(ctx context.Context, cy cycle) {
	defer cy.ep.Free()
	if err := cy.connect.Wait(ctx); err != nil {
		if ctx.Err() == nil {
			c.fail(err)
		}
		return
	}
	took := time.Since(c.epoch) - cy.began
	var want [dataSize]byte
	if reply := cy.ep.PrivateData(); !equalPadded(reply, c.appendData(want[:0], cy.number)) {
		c.fail(fmt.Errorf("%s did not answer with the request's private data, but with %+.40q", c.Connect, reply))
		return
	}
	c.latency.Add(took)
	c.succeeded.Add(1)
	if c.streak.Load() != 0 {
		c.streak.Store(0)
	}
}

// fail ends the run if the server seems to have gone: after one timeout, or a whole
// window of quick failures.
func (c *client) fail(err error) {
	c.failures.Check(err)
	if c.streak.Add(1) >= int64(c.InFlight) || errors.Is(err, context.DeadlineExceeded) {
		c.gaveUp.Store(true)
		c.giveUp()
	}
}

// equalPadded reports whether got is want, followed by nothing but zeros.
func equalPadded(got, want []byte) bool {
	padding, ok := bytes.CutPrefix(got, want)
	return ok && bytes.Count(padding, []byte{0}) == len(padding)
}
