package testnet

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// A [Load] has echoDepth messages of echoSize bytes under way.
const echoDepth, echoSize = 8, 32 << 10

// Echo accepts ep, and answers a [Load] until it returns why it cannot.
func Echo(ctx context.Context, ep *endpoint.Endpoint) error {
	err := ep.Accept(cm.Params{}).Wait(ctx)
	for b := make([]byte, echoSize); err == nil; {
		recv := ep.Recv(b)
		if err = recv.Wait(ctx); err == nil {
			err = ep.Send(b[:recv.N()]).Wait(ctx)
		}
	}
	return err
}

// Load keeps a connection to [Echo] busy. It fails if a message is lost, repeated, changed or out of order.
type Load struct {
	echoed, pause atomic.Int64
	ended         chan struct{}
	err           error
}

// StartLoad starts one, which the test's end stops by freeing ep.
func StartLoad(t testing.TB, ep *endpoint.Endpoint) *Load {
	l := &Load{ended: make(chan struct{})}
	var running sync.WaitGroup
	running.Go(func() {
		defer close(l.ended)
		l.err = l.run(t.Context(), ep)
	})
	t.Cleanup(func() {
		ep.Free()
		running.Wait()
	})
	return l
}

func (l *Load) run(ctx context.Context, ep *endpoint.Endpoint) error {
	var slots [echoDepth]struct {
		out, back  [echoSize]byte
		send, recv *irp.Request
	}
	last := time.Now()
	for n := uint64(0); ; n++ {
		s := &slots[n%echoDepth]
		if n < echoDepth {
			_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(s.out[:]) // never fails
		} else {
			if err := irp.WaitAll(ctx, s.send, s.recv); err != nil {
				return err
			}
			if !bytes.Equal(s.out[:], s.back[:s.recv.N()]) {
				return fmt.Errorf("the echo of message %d is wrong", n-echoDepth)
			}
			l.pause.Store(max(l.pause.Load(), int64(time.Since(last))))
			l.echoed.Add(echoSize)
			last = time.Now()
		}
		binary.BigEndian.PutUint64(s.out[:], n)
		s.recv = ep.Recv(s.back[:])
		s.send = ep.Send(s.out[:])
	}
}

// Echoed returns how many bytes have come back.
func (l *Load) Echoed() int64 { return l.echoed.Load() }

// Pause returns the longest time between two echoes since the last call.
func (l *Load) Pause() time.Duration { return time.Duration(l.pause.Swap(0)).Round(time.Millisecond) }

// Err returns nil while the load goes on.
func (l *Load) Err() error {
	select {
	case <-l.ended:
		return l.err
	default:
		return nil
	}
}

// AwaitEchoes waits until each load has had echoes of messages that were sent after the call.
func AwaitEchoes(t testing.TB, loads ...*Load) {
	t.Helper()
	goals := make([]int64, len(loads))
	for i, l := range loads {
		goals[i] = l.Echoed() + (echoDepth+2)*echoSize
	}
	for i, l := range loads {
		require.Eventually(t, func() bool { return l.Echoed() >= goals[i] || l.Err() != nil }, Patience, 20*time.Millisecond, "echoes")
		require.NoError(t, l.Err())
	}
}

// AwaitPath waits until ep's link is on that path, and its note matches the regular expression.
func AwaitPath(t testing.TB, ep *endpoint.Endpoint, path, note string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		s := ep.Stats()
		assert.Equal(t, path, s.Path, s.PathNote)
		assert.Regexp(t, note, s.PathNote)
	}, Patience, 20*time.Millisecond)
}
