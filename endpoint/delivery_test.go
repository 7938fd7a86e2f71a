package endpoint_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestNetFlushMeansThatThePeerHasIt(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		succeed(t, c.Active.Flush())
		data := pattern(2<<20, 1)
		target := register(t, c.Server, make([]byte, len(data)), cm.RemoteWrite)
		c.Active.Write(data, target.Remote())
		succeed(t, c.Active.Flush())
		require.NoError(t, target.Close())
		same(t, data, target.Bytes())

		c.Active.Write(data[:8], target.Remote())
		faulted(t, c.Client, result(t, c.Active.Flush()), cm.ErrAccess)
		require.Error(t, result(t, c.Active.Flush()))
	})
}

func TestNetFlushSucceedsThoughThePeerFreesAtOnce(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		for range 30 {
			active, passive := testnet.Connect(t, c.Client, c.Listener)
			passive.Recv(nil).OnComplete(func(error) { passive.Free() })
			succeed(t, active.Send(nil), active.Flush(), active.NotifyDisconnect())
			succeed(t, active.Flush())
			active.Free()
		}
	})
}

func TestNetFlushWorksAfterDisconnect(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		in := c.Passive.Recv(make([]byte, 1<<20))
		succeed(t, c.Active.Send(pattern(1<<20, 1)))
		succeed(t, c.Active.Disconnect(), c.Active.Flush(), in)
		require.Error(t, c.Active.Send(nil).Err())
		require.ErrorIs(t, c.Active.Flush().Err(), cm.ErrDisconnected, "that Send is missing")
	})
}

func TestSimCancelledFlushChangesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		stall := n.Driver.(*sim.Fabric).Stall()
		in, out := c.Passive.Recv(nil), c.Active.Send(nil)
		require.ErrorIs(t, c.Active.Flush().Wait(cancelled()), context.Canceled)
		flush := c.Active.Flush()
		stall.Clear()
		succeed(t, in, out, flush)
	})
}

func TestSimFlushFailsBeforeTheEndIsReported(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		delay := n.Driver.(*sim.Fabric).Delay(cm.EventEnded, time.Hour)
		require.ErrorIs(t, result(t, c.Active.Send(nil)), cm.ErrNoReceive)
		flush := c.Active.Flush()
		delay.Clear()
		require.ErrorIs(t, result(t, flush), cm.ErrNoReceive)
	})
}

// eachThatHolds runs test on the transports where a message waits for its receive.
func eachThatHolds(t *testing.T, test func(*testing.T, *testnet.Net)) {
	testnet.EachAtOnce(t, func(t *testing.T, n *testnet.Net) {
		if !n.Provider(t, defaults).Limits().EarlyMessages {
			t.Skip("no early messages")
		}
		test(t, n)
	})
}

// fill sends until the peer pushes back, and returns how many Sends have succeeded.
func fill(t *testing.T, ep *endpoint.Endpoint) (sent int) {
	for message := make([]byte, 16<<10); ; sent++ {
		select {
		case <-ep.Send(message).Done():
		case <-time.After(100 * time.Millisecond):
			require.Equal(t, endpoint.Connected, ep.State())
			return sent
		}
	}
}

func TestNetLossIsToldOnce(t *testing.T) {
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		for name, ask := range map[string]func(*endpoint.Endpoint) *irp.Request{
			"NotifyDisconnect": (*endpoint.Endpoint).NotifyDisconnect,
			"Flush":            (*endpoint.Endpoint).Flush,
			"Shutdown":         nil,
		} {
			var log strings.Builder
			client, server := n.Provider(t, logTo(&log, slog.LevelWarn)), n.Provider(t, defaults)
			active, passive := testnet.Connect(t, client, n.Listen(t, server))
			succeed(t, active.Send([]byte("unwanted")), active.Flush())
			passive.Free()
			eventually(t, "the end", func() bool { return active.State() == endpoint.Disconnected })
			if ask != nil {
				require.ErrorIs(t, result(t, ask(active)), cm.ErrUndelivered, name)
			}
			active.Free()
			assert.Equal(t, ask == nil, errors.Is(client.Shutdown(testnet.Context(t)), cm.ErrUndelivered), name)
			assert.EqualValues(t, 1, client.Stats().Undelivered, name)
			assert.EqualValues(t, 1, server.Stats().Unreceived, name)
			assert.Equal(t, 1, strings.Count(log.String(), `level=WARN msg="completed transfers may not have been delivered"`), name)
		}
	})
}

func TestNetAllowDiscardExcusesOnlyAnOrderlyEnd(t *testing.T) {
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		client, l := n.Provider(t, defaults), n.Listen(t, n.Provider(t, defaults))
		for _, orderly := range []bool{true, false} {
			active := newEndpoint(t, client)
			connect := active.Connect(l.Addr().String(), cm.Params{AllowDiscard: true})
			passive := getRequest(t, l)
			succeed(t, passive.Accept(noData), connect)
			succeed(t, active.Send([]byte("credit")), active.Flush())
			if !orderly {
				succeed(t, active.Write([]byte("refused"), cm.Remote{Len: 7, Key: 1}))
				require.ErrorIs(t, result(t, active.NotifyDisconnect()), cm.ErrUndelivered)
				continue
			}
			passive.Free()
			succeed(t, active.NotifyDisconnect())
			require.ErrorIs(t, result(t, active.Flush()), cm.ErrUndelivered)
			assert.Zero(t, client.Stats().Undelivered)
		}
	})
}

func TestNetWriteRefusedAfterFreeIsReported(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		c := n.Pair(t)
		write := result(t, c.Active.Write([]byte("refused"), cm.Remote{Len: 7, Key: 1}))
		c.Active.Free()
		err := errors.Join(write, c.Client.Shutdown(testnet.Context(t)))
		require.Error(t, err)
		faulted(t, c.Client, err, cm.ErrAccess)
	})
}

func TestNetBothSidesLearnOfARefusalBehindAFullQueue(t *testing.T) {
	t.Parallel()
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		for want, refused := range map[error]func(*endpoint.Endpoint) *irp.Request{
			cm.ErrAccess:  func(ep *endpoint.Endpoint) *irp.Request { return ep.Write([]byte("x"), cm.Remote{Len: 1, Key: 1}) },
			cm.ErrTooLong: func(ep *endpoint.Endpoint) *irp.Request { return ep.Send([]byte("x")) },
		} {
			c := n.Pair(t)
			c.Passive.Recv(nil)
			sent := fill(t, c.Passive)
			succeed(t, refused(c.Active))
			require.ErrorIs(t, result(t, c.Passive.NotifyDisconnect()), want)
			assert.GreaterOrEqual(t, receiveAll(t, c.Active), sent)
			require.ErrorIs(t, result(t, c.Active.NotifyDisconnect()), want)
		}
	})
}

func receiveAll(t *testing.T, ep *endpoint.Endpoint) (n int) {
	for b := make([]byte, 16<<10); result(t, ep.Recv(b)) == nil; {
		n++
	}
	return n
}

// shutDownDuringAPause has a receiver pause for that long, and send meanwhile.
func shutDownDuringAPause(t *testing.T, n *testnet.Net, pause time.Duration) {
	n.MayLose = true // what the receiver sends
	c := n.Pair(t)
	sent := fill(t, c.Active)
	c.Active.Free()
	done := background(func() { assert.NoError(t, c.Client.Shutdown(testnet.Context(t))) })
	for range 6 {
		c.Passive.Send(make([]byte, 100_000))
		time.Sleep(pause / 6)
	}
	assert.GreaterOrEqual(t, receiveAll(t, c.Passive), sent)
	receive(t, done)
}

func TestNetShutdownWaitsForAReceiverThatPauses(t *testing.T) {
	t.Parallel()
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) { shutDownDuringAPause(t, n, time.Second) })
}

func TestSimShutdownWaitsLongerThanCloseWould(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		n.Driver = mux.Driver{Over: n.Driver} // Unlike sim itself, it holds messages.
		shutDownDuringAPause(t, n, 45*time.Second)
	})
}

func TestNetOrderlyEndMeansAllReceived(t *testing.T) {
	t.Parallel()
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		succeed(t, c.Active.Send(nil), c.Active.Send(nil), c.Active.Send(nil))
		c.Active.Free()
		end := c.Passive.NotifyDisconnect()
		succeed(t, c.Passive.Recv(nil))
		require.ErrorIs(t, result(t, end), cm.ErrUnreceived)
		require.ErrorContains(t, end.Err(), "2 had arrived")

		succeed(t, c.Passive.Recv(nil))
		end = c.Passive.NotifyDisconnect()
		require.ErrorIs(t, end.Err(), irp.ErrPending)
		succeed(t, c.Passive.Recv(nil), end)
		require.ErrorIs(t, c.Passive.Recv(nil).Err(), cm.ErrDisconnected)
	})
}

func TestNetDroppedMessagesMakeNoOrderlyEnd(t *testing.T) {
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		succeed(t, c.Active.Send([]byte("held")), c.Active.Flush())
		succeed(t, c.Passive.Disconnect())
		require.ErrorIs(t, result(t, c.Passive.NotifyDisconnect()), cm.ErrUnreceived)
		require.ErrorIs(t, result(t, c.Active.NotifyDisconnect()), cm.ErrUndelivered)

		active, passive := testnet.Connect(t, c.Client, c.Listener)
		succeed(t, active.Send([]byte("held")))
		succeed(t, active.Disconnect(), active.Flush())
		eventually(t, "the end", func() bool { return passive.State() == endpoint.Disconnected })
		require.ErrorIs(t, result(t, passive.Recv(nil)), cm.ErrTooLong)
		require.ErrorIs(t, result(t, passive.NotifyDisconnect()), cm.ErrTooLong)
	})
}

func TestNetServerSpeaksFirstWithoutDelay(t *testing.T) {
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		c, quickest := n.Pair(t), time.Hour
		for range 10 {
			active, passive := testnet.Connect(t, c.Client, c.Listener)
			begin := time.Now()
			succeed(t, passive.Send(nil))
			quickest = min(quickest, time.Since(begin))
			succeed(t, active.Recv(nil))
		}
		assert.Less(t, quickest, 15*time.Millisecond, "a wv client speaks after 2 ms")
	})
}

func TestNilDriverIsAnError(t *testing.T) {
	for _, driver := range []cm.Driver{nil, (*sim.Fabric)(nil), (*sim.Device)(nil)} {
		_, err := endpoint.Open(driver, defaults)
		assert.ErrorContains(t, err, "the driver is nil")
	}
}

func TestSimCloseReportsWhatACrashHasLost(t *testing.T) {
	losses := 0
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			fabric := testnet.Fabric(t, sim.Config{Seed: seed + 1})
			nic := fabric.NewDevice()
			client, server := (&testnet.Net{Driver: fabric, MayLose: true}), &testnet.Net{Driver: nic, Host: "server"}
			p := client.Provider(t, defaults)
			active, passive := testnet.Connect(t, p, server.Listen(t, server.Provider(t, defaults)))
			in := passive.Recv(nil)
			succeed(t, active.Send(nil))
			nic.Kill()
			lost := errors.Is(p.Close(), cm.ErrUndelivered)
			assert.Equal(t, in.Err() != nil, lost, "seed %d", seed+1)
			if lost {
				losses++
			}
		})
	}
	assert.Positive(t, losses)
}

func TestNetDisconnectHeedsAPeerThatDroppedFirst(t *testing.T) {
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		client, l := n.Provider(t, defaults), n.Listen(t, n.Provider(t, defaults))
		for range 50 {
			active, passive := testnet.Connect(t, client, l)
			succeed(t, active.Send([]byte("dropped")), active.Flush())
			succeed(t, active.Send([]byte("dropped too")))
			time.Sleep(time.Millisecond)
			passive.Free()
			active.Disconnect()
			require.ErrorIs(t, result(t, active.Flush()), cm.ErrUndelivered)
		}
	})
}

func TestNetDisconnectAfterThePeersDropsHeldMessages(t *testing.T) {
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		server := n.Provider(t, defaults)
		active, passive := testnet.Connect(t, n.Provider(t, defaults), n.Listen(t, server))
		succeed(t, active.Send([]byte("held")))
		succeed(t, active.Disconnect())
		eventually(t, "the end", func() bool { return passive.State() == endpoint.Disconnected })
		succeed(t, passive.Disconnect())
		require.ErrorIs(t, result(t, passive.NotifyDisconnect()), cm.ErrUnreceived)
		require.NoError(t, server.Shutdown(testnet.Context(t)))
		assert.EqualValues(t, 1, server.Stats().Unreceived)
	})
}

func TestNetSendsPassAFlushWhoseAnswerIsStuck(t *testing.T) {
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		active, passive := testnet.Connect(t, n.Provider(t, defaults), n.Listen(t, n.Provider(t, defaults)))
		backlog := passive.Send(make([]byte, 3<<20))
		first, second := passive.Recv(make([]byte, 8)), passive.Recv(make([]byte, 8))
		succeed(t, active.Send([]byte("first")), first)
		flush := active.Flush()
		succeed(t, active.Send([]byte("second")), second)
		succeed(t, active.Recv(make([]byte, 3<<20)), backlog, flush)
	})
}

func TestNetCancelledFlushesHoldUpNoSend(t *testing.T) {
	eachThatHolds(t, func(t *testing.T, n *testnet.Net) {
		n.MayLose = true
		c := n.Pair(t)
		tell(t, c.Active, c.Passive)
		fill(t, c.Passive) // so that no answer gets through
		for range 1 << 16 {
			c.Active.Flush().Cancel()
		}
		if err := result(t, c.Active.Flush()); err != nil { // On shm, answers pass the messages.
			require.ErrorIs(t, err, cm.ErrLimit)
		}
		tell(t, c.Active, c.Passive)
		c.Active.Free() // Otherwise the server's Close would wait for it to receive.
	})
}

func TestNetRefusalFailsAFlushOnlyIfItWasOverlooked(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		for _, seen := range []bool{true, false} {
			c := n.Pair(t)
			refused := c.Active.Write([]byte("too long"), cm.Remote{})
			if seen {
				require.ErrorIs(t, refused.Err(), cm.ErrAccess)
			}
			succeed(t, c.Active.Disconnect())
			assert.Equal(t, seen, result(t, c.Active.Flush()) == nil)
		}
	})
}
