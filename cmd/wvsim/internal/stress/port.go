package stress

import (
	"context"

	"github.com/wv/wv/irp"
)

// notify gives a request to the end's port, with its number in e.requests as the tag.
func (e *end) notify(req *request, number int) {
	if err := req.Notify(e.port, uint64(number)); err != nil {
		e.fail("Notify: %w", err)
	}
}

// waitAtPort takes completions until req's has come, or ctx has ended, or the port is closed
// and empty. It runs on the end's own goroutine, or after that.
func (e *end) waitAtPort(ctx context.Context, req *irp.Request) {
	for completions := make([]irp.Completion, 4); !e.ported[req]; {
		n, err := e.port.Wait(ctx, completions)
		if err != nil {
			return
		}
		for _, c := range completions[:n] {
			e.checkCompletion(c)
		}
	}
}

func (e *end) checkCompletion(c irp.Completion) {
	e.round.counts.completions.Add(1)
	e.mu.Lock()
	req := e.requests[c.Tag]
	e.mu.Unlock()
	if e.ported[req.Request] || c.N != req.N() {
		e.fail("the port gave a second or wrong completion: %+v", c)
	}
	e.ported[req.Request] = true
	req.settle(c.Err)
}

func (e *end) auditPort() {
	e.port.Close()
	e.waitAtPort(context.Background(), nil)
	for _, req := range e.requests {
		if !e.ported[req.Request] {
			e.fail("a completion never came to the port")
			return
		}
	}
}
