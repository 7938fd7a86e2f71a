package irp_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/irp"
)

func ExamplePort() {
	port := irp.NewPort()
	defer port.Close()
	var packets [2]irp.Packet
	for tag := range packets {
		if err := packets[tag].Start(nil, nil).Notify(port, uint64(tag)); err != nil {
			fmt.Println(err)
		}
	}
	packets[1].Complete(64, nil)
	packets[0].Complete(0, errors.New("no luck"))

	completions := make([]irp.Completion, 16)
	n, _ := port.Wait(context.Background(), completions)
	for _, c := range completions[:n] {
		fmt.Println(c.Tag, c.N, c.Err)
	}
	// Output:
	// 1 64 <nil>
	// 0 0 no luck
}

// queued takes up to room completions, and waits for none.
func queued(port *irp.Port, room int) []irp.Completion {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	completions := make([]irp.Completion, room)
	n, _ := port.Wait(ctx, completions)
	return completions[:n]
}

func TestPortKeepsTheOrderOfCompletion(t *testing.T) {
	port := irp.NewPort()
	var early, a, b irp.Packet
	late := early.Start(nil, nil)
	early.Complete(7, nil)
	require.NoError(t, a.Start(nil, nil).Notify(port, 1))
	require.NoError(t, b.Start(nil, nil).Notify(port, 2))
	assert.Empty(t, queued(port, 1))
	b.Complete(20, nil)
	require.NoError(t, late.Notify(port, 3))
	a.Complete(10, nil)
	a.Complete(11, nil)
	assert.Equal(t, []irp.Completion{{Tag: 2, N: 20}, {Tag: 3, N: 7}}, queued(port, 2))
	assert.Equal(t, []irp.Completion{{Tag: 1, N: 10}}, queued(port, 2))
}

func TestPortShowsAFailureOnlyWhenItIsTaken(t *testing.T) {
	port, failure := irp.NewPort(), errors.New("failure")
	var p irp.Packet
	require.NoError(t, p.Start(nil, nil).Notify(port, 1))
	p.Complete(0, failure)
	require.ErrorIs(t, p.Unseen(), failure)
	assert.Equal(t, []irp.Completion{{Tag: 1, Err: failure}}, queued(port, 2))
	assert.NoError(t, p.Unseen())
}

func TestRequestHasOnePortUntilItRestarts(t *testing.T) {
	first, second := irp.NewPort(), irp.NewPort()
	var p irp.Packet
	req := p.Start(nil, nil)
	require.NoError(t, req.Notify(first, 1))
	require.ErrorContains(t, req.Notify(second, 2), "a port already")
	p.Complete(1, nil)
	require.Error(t, req.Notify(first, 3))
	p.Restart()
	p.Complete(2, nil)
	require.NoError(t, p.Restart().Notify(second, 4))
	p.Complete(3, nil)
	assert.Equal(t, []irp.Completion{{Tag: 1, N: 1}}, queued(first, 4))
	assert.Equal(t, []irp.Completion{{Tag: 4, N: 3}}, queued(second, 4))
}

func TestPortWaitCancelsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		port := irp.NewPort()
		var p irp.Packet
		req := p.Start(nil, cancelFunc(func(error) { t.Error("cancelled") }))
		require.NoError(t, req.Notify(port, 1))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := port.Wait(ctx, make([]irp.Completion, 1))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		port.Close()
		p.Complete(1, nil)
		_, err = port.Wait(t.Context(), nil)
		require.ErrorContains(t, err, "no room")
		assert.Len(t, queued(port, 2), 1)
	})
}

func TestPortWakesAWaiterForEachCompletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		port := irp.NewPort()
		var served, closed atomic.Int32
		for range 5 {
			go func() {
				if _, err := port.Wait(t.Context(), make([]irp.Completion, 1)); err == nil {
					served.Add(1)
				} else if errors.Is(err, net.ErrClosed) {
					closed.Add(1)
				}
			}()
		}
		synctest.Wait()
		for range 3 {
			var p irp.Packet
			require.NoError(t, p.Start(nil, nil).Notify(port, 0))
			p.Complete(0, nil)
		}
		synctest.Wait()
		require.EqualValues(t, 3, served.Load())
		port.Close()
		port.Close()
		synctest.Wait()
		assert.EqualValues(t, 2, closed.Load())
	})
}

func TestClosedPortChangesNoRequest(t *testing.T) {
	closed, open := irp.NewPort(), irp.NewPort()
	closed.Close()
	var p irp.Packet
	req := p.Start(nil, nil)
	require.ErrorIs(t, req.Notify(closed, 1), net.ErrClosed)
	require.NoError(t, req.Notify(open, 2))
	p.Complete(0, nil)
	assert.Empty(t, queued(closed, 1))
	assert.Equal(t, []irp.Completion{{Tag: 2}}, queued(open, 1))
}

func TestPortGivesEachCompletionOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		port := irp.NewPort()
		var taken [1000]atomic.Int32
		var waiters sync.WaitGroup
		for room := 1; room <= 3; room++ {
			waiters.Go(func() {
				completions := make([]irp.Completion, room)
				for n, err := 0, error(nil); err == nil; n, err = port.Wait(t.Context(), completions) {
					for _, c := range completions[:n] {
						taken[c.Tag].Add(1)
					}
				}
			})
		}
		for tag := range taken {
			p := new(irp.Packet)
			req := p.Start(nil, nil)
			go p.Complete(0, nil)
			require.NoError(t, req.Notify(port, uint64(tag)))
		}
		synctest.Wait()
		for tag := range taken {
			assert.EqualValues(t, 1, taken[tag].Load())
		}
		port.Close()
		waiters.Wait()
	})
}

func TestAwaitLeavesTheRequestPending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p irp.Packet
		req, failure := p.Start(nil, cancelFunc(func(error) { t.Error("cancelled") })), errors.New("failure")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, req.Await(ctx), context.DeadlineExceeded)
		require.ErrorIs(t, req.Err(), irp.ErrPending)
		time.AfterFunc(time.Second, func() { p.Complete(0, failure) })
		require.ErrorIs(t, req.Await(t.Context()), failure)
		require.ErrorIs(t, req.Await(ctx), failure)
		assert.NoError(t, p.Unseen())
	})
}

func TestNotifyNeedsAPort(t *testing.T) {
	req := new(irp.Packet).Start(nil, nil)
	assert.Error(t, req.Notify(nil, 0))
	assert.Error(t, req.Notify(new(irp.Port), 0))
}
