package endpoint_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// waiter posts a receive, and returns a function that waits for it and cancels nothing.
type waiter func(context.Context) func() error

func awaiting(ep *endpoint.Endpoint) waiter {
	return func(ctx context.Context) func() error {
		in := ep.Recv(make([]byte, 8))
		return func() error { return in.Await(ctx) }
	}
}

func atPort(ep *endpoint.Endpoint) waiter {
	port, tag := irp.NewPort(), uint64(0)
	return func(ctx context.Context) func() error {
		tag++
		err := ep.Recv(make([]byte, 8)).Notify(port, tag)
		return func() error {
			for last := make([]irp.Completion, 1); err == nil && last[0].Tag != tag; {
				_, err = port.Wait(ctx, last)
			}
			return err
		}
	}
}

var waiters = map[string]func(*endpoint.Endpoint) waiter{"Await": awaiting, "Port": atPort}

// spareProcessors lets waiters poll although the test's own goroutines keep waking each other.
func spareProcessors(t *testing.T) {
	before := runtime.GOMAXPROCS(32)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

// unattended shows that passive is served while nobody waits on it: only the peer waits.
func unattended(t *testing.T, active *endpoint.Endpoint, source *endpoint.Region) {
	t.Helper()
	got := make([]byte, len(source.Bytes()))
	succeed(t, active.Read(got, source.Remote()), active.Flush())
	same(t, source.Bytes(), got)
}

func TestNetWaiterThatLeavesStrandsNoConnection(t *testing.T) {
	spareProcessors(t)
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		for name, newWaiter := range waiters {
			t.Run(name, func(t *testing.T) {
				c := n.Pair(t)
				waiter := newWaiter(c.Passive)
				source := register(t, c.Server, pattern(100_000, 1), cm.RemoteRead)
				for range 10 {
					wait := waiter(testnet.Context(t))
					c.Active.Send([]byte("result"))
					require.NoError(t, wait())
					unattended(t, c.Active, source)

					ctx, cancel := context.WithTimeout(t.Context(), 20*time.Microsecond)
					require.ErrorIs(t, waiter(ctx)(), context.DeadlineExceeded)
					cancel()
					succeed(t, c.Active.Send([]byte("too late")))
					unattended(t, c.Active, source)
				}
			})
		}
		t.Run("Next", func(t *testing.T) {
			p := newPooled(t, n, 4, 8)
			source := register(t, p.server, pattern(100_000, 1), cm.RemoteRead)
			for range 6 { // more than one waiter polls
				active, passive := p.connect()
				for range 3 {
					active.Send([]byte("result"))
					require.NoError(t, p.message(passive, []byte("result")).Release())
					unattended(t, active, source)
				}
			}
		})
	})
}

// pollable makes sim's outgoing ids Pollers. A Poll calls onPoll, which must end the wait:
// the fake clock stands still while a goroutine spins.
type pollable struct {
	cm.Driver
	cm.Transport
	onPoll func()
	polls  atomic.Int32
	polled atomic.Bool // and not rested since
}

type pollableID struct {
	cm.ID
	*pollable
}

func (d *pollable) Open(options cm.Options) (_ cm.Transport, err error) {
	d.Transport, err = d.Driver.Open(options)
	return d, err
}

func (d *pollable) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := d.Transport.NewID(sink)
	return pollableID{id, d}, err
}

func (id pollableID) Poller() cm.Poller { return id.pollable }

func (d *pollable) Poll() bool {
	d.polls.Add(1)
	d.polled.Store(true)
	d.onPoll()
	return true
}

func (d *pollable) Rest() { d.polled.Store(false) }

func onPollable(t *testing.T, test func(t *testing.T, d *pollable, active, passive *endpoint.Endpoint)) {
	spareProcessors(t)
	bubble(t, func(t *testing.T, n *testnet.Net) {
		d := &pollable{Driver: n.Driver}
		client := (&testnet.Net{Driver: d, Sync: n.Sync}).Provider(t, defaults)
		active, passive := testnet.Connect(t, client, n.Listen(t, n.Provider(t, defaults)))
		test(t, d, active, passive)
	})
}

// pollOnce waits for messages until one has come by polling. The policy may skip some waits.
func pollOnce(t *testing.T, d *pollable, receive waiter, peer *endpoint.Endpoint) {
	send := func() { peer.Send(nil) }
	for before, tries := d.polls.Load(), 0; d.polls.Load() == before; tries++ {
		require.Less(t, tries, 10, "the waiter never polled")
		d.onPoll = send
		wait := receive(t.Context())
		done := background(func() { assert.NoError(t, wait()) })
		if !finished(done) {
			send()
			<-done
		}
	}
}

func TestSimIdleProviderDoesNotPoll(t *testing.T) {
	for name, newWaiter := range waiters {
		t.Run(name, func(t *testing.T) {
			onPollable(t, func(t *testing.T, d *pollable, active, passive *endpoint.Endpoint) {
				pollOnce(t, d, newWaiter(active), passive)
				polls := d.polls.Load()
				time.Sleep(5 * time.Millisecond)
				assert.False(t, d.polled.Load(), "Rest is due within a few milliseconds")
				active.Recv(nil).OnComplete(func(error) {})
				active.Recv(nil).Done()
				time.Sleep(time.Hour)
				assert.Equal(t, polls, d.polls.Load())
			})
		})
	}
}

func TestSimObserverThatSleepsEndsThePolling(t *testing.T) {
	for name, observe := range map[string]func(*irp.Request){
		"Done":       func(r *irp.Request) { r.Done() },
		"OnComplete": func(r *irp.Request) { r.OnComplete(func(error) {}) },
	} {
		t.Run(name, func(t *testing.T) {
			onPollable(t, func(t *testing.T, d *pollable, active, passive *endpoint.Endpoint) {
				pollOnce(t, d, awaiting(active), passive)
				require.True(t, d.polled.Load(), "a waiter that has its result is expected back")
				observe(active.Recv(nil))
				assert.False(t, d.polled.Load())
			})
		})
	}
}

func TestSimNoWaiterSleepsBehindAnothersLease(t *testing.T) {
	for name, sleep := range map[string]func(*testing.T, *endpoint.Endpoint) (awake <-chan struct{}){
		"Flush": func(_ *testing.T, ep *endpoint.Endpoint) <-chan struct{} {
			ep.Write(nil, cm.Remote{})
			return ep.Flush().Done()
		},
		"a port that does not poll": func(t *testing.T, ep *endpoint.Endpoint) <-chan struct{} {
			runtime.GOMAXPROCS(1)
			wait := atPort(ep)(t.Context())
			return background(func() { _ = wait() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			onPollable(t, func(t *testing.T, d *pollable, active, passive *endpoint.Endpoint) {
				runtime.GOMAXPROCS(32)
				pollOnce(t, d, awaiting(active), passive)
				stall := d.Driver.(*sim.Fabric).Stall()
				defer stall.Clear()
				require.False(t, finished(sleep(t, active)))
				assert.False(t, d.polled.Load())
			})
		})
	}
}

func TestSimFreeWaitsForAPoll(t *testing.T) {
	onPollable(t, func(t *testing.T, d *pollable, active, passive *endpoint.Endpoint) {
		pollOnce(t, d, awaiting(active), passive)
		inside, leave := make(chan struct{}), make(chan struct{})
		d.onPoll = func() {
			close(inside)
			<-leave
		}
		in := active.Recv(nil)
		ctx, cancel := context.WithCancel(t.Context())
		waited := background(func() { _ = in.Await(ctx) })
		<-inside
		freed := background(active.Free)
		assert.False(t, finished(freed))
		cancel()
		close(leave)
		synctest.Wait()
		assert.True(t, finished(freed) && finished(waited))
	})
}
