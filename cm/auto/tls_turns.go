package auto

import (
	"context"
	"runtime"
	"time"
)

// turns bounds how many handshakes of new clients compute at once, so that a crowd of those leaves
// processors to the links that are established. A handshake holds none while it waits for its client.
type turns chan struct{}

func newTurns() turns { return make(turns, max(runtime.GOMAXPROCS(0)/2, 1)) }

// maxTurn ends the turn of a handshake that must be waiting for something, such as the certificate from a callback.
const maxTurn = 10 * time.Millisecond

// turn is one handshake's use of them. The zero value needs none.
type turn struct {
	turns turns
	ctx   context.Context // the handshake's
	lapse *time.Timer     // nil unless it has taken one
}

func (t *turn) wanted() bool { return t.turns != nil }

// take returns without one if the handshake is given up.
func (t *turn) take() {
	turns := t.turns
	select {
	case turns <- struct{}{}:
		t.lapse = time.AfterFunc(maxTurn, func() { <-turns })
	case <-t.ctx.Done():
	}
}

func (t *turn) leave() {
	if t.lapse == nil {
		return
	}
	if held := t.lapse.Stop(); held {
		<-t.turns
	}
	t.lapse = nil
}
