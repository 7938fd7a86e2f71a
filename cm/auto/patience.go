package auto

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/wv/wv/cm"
)

// These are the waits that a client and a server have in common.

// patience counts the time for which a path that has vanished was silent before that was certain.
func (c *carrier) patience(cause error, silence, otherwise time.Duration) time.Duration {
	if errors.Is(cause, cm.ErrUnreachable) {
		return max(c.PeerTimeout-silence-time.Second/2, time.Second)
	}
	return otherwise
}

// graceTime is for finishing a change of wire that the peer may have made already.
const graceTime = 250 * time.Millisecond

// withGrace returns a context that ends with ctx, or graceTime after a receive from hurry. The caller must call stop.
func withGrace(ctx context.Context, hurry <-chan struct{}) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer cancel()
		select {
		case <-hurry:
		case <-ctx.Done():
		}
		select {
		case <-time.After(graceTime):
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		cancel()
		watcher.Wait()
	}
}
