package mux_test

import (
	"errors"
	"fmt"
	"net"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestOpenChecksTheSettings(t *testing.T) {
	over := iwarp.Driver{}
	for want, d := range map[string]mux.Driver{
		"Over is nil":    {},
		"MaxConnections": {Over: over, MaxConnections: -1},
		"MaxLinks":       {Over: over, MaxLinks: -1},
		"MaxEarlyBytes":  {Over: over, MaxEarlyBytes: -1},
		"IdleTimeout":    {Over: over, IdleTimeout: -1},
		"Revision":       {Over: iwarp.Driver{Revision: 3}},
	} {
		_, err := d.Open(cm.Options{})
		assert.ErrorContains(t, err, want)
	}
}

func TestABurstMakesOneLinkAndFewMessages(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // An idle processor would send each request as it comes.
	inWorld(t, mux.Driver{}, func(w *world) {
		held, calls := w.client.nic.Hold(sim.Connect), w.client.nic.Trace()
		var connects []*irp.Request
		for range 100 {
			_, connect := w.call(w.client.Provider, serverAddr)
			connects = append(connects, connect)
		}
		held.Clear()
		require.Equal(w, 1, w.links())
		assert.Equal(w, 100, w.server.Stats().Endpoints)
		assert.Less(w, len(calls.Take()), 30, "calls to the device, most of which post the link's receives")
		for range connects {
			w.accept()
		}
		w.succeed(connects...)
	})
}

func TestASetUpHoldsNoWorkerAndNoFree(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		held := w.client.nic.Hold(sim.Connect).Once()
		ep, stuck := w.call(w.client.Provider, "elsewhere:1")
		<-held.Hit()
		w.works(w.connect())
		ep.Free()
		assert.ErrorIs(w, stuck.Err(), net.ErrClosed)
	})
}

func TestAnUnusedLinkCloses(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		active, passive := w.connect()
		time.Sleep(time.Hour)
		w.works(active, passive)
		active.Free()
		time.Sleep(29 * time.Second)
		require.Equal(w, 1, w.links())
		time.Sleep(time.Second)
		require.Zero(w, w.links())
		w.works(w.connect())
	})
}

// The stall lets the request and the server's decision cross on the wire.
func TestARequestThatCrossesTheLinksEndIsMadeAgain(t *testing.T) {
	for name, end := range map[string]func(*world){
		"a new listener": func(w *world) {
			require.NoError(w, w.listener.Close())
			w.listen()
		},
		"a new provider": func(w *world) {
			shutDown(w.Context(), w.server.Provider)
			w.startServer()
		},
		"the idle timeout": func(*world) { time.Sleep(30 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, mux.Driver{}, func(w *world) {
				active, passive := w.connect()
				active.Free()
				passive.Free()
				synctest.Wait()
				stall := w.fabric.Stall()
				_, connect := w.call(w.client.Provider, serverAddr)
				end(w)
				synctest.Wait()
				stall.Clear()
				w.accept()
				w.succeed(connect)
				assert.Equal(w, 1, w.server.Stats().Endpoints, "the request is seen once")
				assert.Equal(w, 1, w.links())
			})
		})
	}
}

func TestAClosedListenerRefusesAndKeepsItsConnections(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		active, passive := w.connect()
		_, untaken := w.call(w.client.Provider, serverAddr)
		require.NoError(w, w.listener.Close())
		require.ErrorIs(w, result(untaken), cm.ErrRefused)
		require.ErrorIs(w, w.dial(w.client.Provider, serverAddr), cm.ErrRefused)
		w.works(active, passive)
		active.Free()
		assert.Zero(w, w.links(), "the link ends with its last connection")
	})
}

func TestAConnectIsNotRefusedForAnEarlierOne(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		require.NoError(w, w.listener.Close())
		delay := w.client.nic.Delay(cm.EventEnded, time.Second)
		_, early := w.call(w.client.Provider, serverAddr)
		w.listen()
		_, late := w.call(w.client.Provider, serverAddr)
		delay.Clear()
		require.ErrorIs(w, result(early), cm.ErrRefused)
		w.accept()
		w.succeed(late)
	})
}

func TestARequestThatIsMadeAgainKeepsNothingOfItsFirstLink(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		require.NoError(w, w.listener.Close())
		delay := w.client.nic.Delay(cm.EventEnded, time.Second)
		w.call(w.client.Provider, serverAddr)
		w.listen()
		active, err := w.client.NewEndpoint()
		require.NoError(w, err)
		answer, connect := active.Recv(nil), active.Connect(serverAddr, noData)
		synctest.Wait()
		delay.Clear()
		passive := w.accept()
		w.succeed(connect, active.Send(nil), passive.Recv(nil), passive.Send(nil), answer)
		active.Free()
		assert.NoError(w, w.client.Close(), "nothing is lost")
	})
}

func TestALinkThatFailsEndsItsConnectionsWithTheCause(t *testing.T) {
	injected := errors.New("injected")
	for name, c := range map[string]struct {
		fail func(*world)
		want error
	}{
		"partition": {func(w *world) { w.client.nic.Partition(nil) }, cm.ErrUnreachable},
		"crash":     {func(w *world) { w.server.nic.Kill(); w.startServer() }, cm.ErrDisconnected},
		"Post":      {func(w *world) { w.client.nic.Fail(sim.Post, injected) }, injected},
		"full":      {func(w *world) { w.client.nic.Fail(sim.Post, cm.ErrLimit) }, cm.ErrDisconnected},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, mux.Driver{}, func(w *world) {
				idle, _ := w.connect()
				busy, _ := w.connect()
				_, connect := w.call(w.client.Provider, serverAddr)
				_, err := w.listener.GetRequest(w.Context())
				require.NoError(w, err)
				c.fail(w)
				for _, req := range []*irp.Request{busy.Send(nil), idle.NotifyDisconnect(), connect} {
					require.ErrorIs(w, result(req), c.want)
				}
				assert.NotErrorIs(w, connect.Err(), cm.ErrRefused, "the application has seen it")
				w.fabric.Clear()
				w.works(w.connect())
			})
		})
	}
}

func TestRemovalFailsTheListener(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		_, passive := w.connect()
		w.server.nic.Remove()
		_, err := w.listener.GetRequest(w.Context())
		assert.ErrorIs(w, err, cm.ErrDeviceRemoved)
		assert.ErrorIs(w, result(passive.NotifyDisconnect()), cm.ErrDeviceRemoved)
	})
}

func TestMaxConnections(t *testing.T) {
	inWorld(t, mux.Driver{MaxConnections: 2}, func(w *world) {
		w.connect()
		for range 3 {
			active, passive := w.connect()
			err := w.dial(w.client.Provider, serverAddr)
			require.ErrorIs(w, err, cm.ErrLimit)
			require.ErrorContains(w, err, "MaxConnections")
			w.works(active, passive)
			active.Free() // which makes room at once
		}
	})
}

func TestMaxLinks(t *testing.T) {
	inWorld(t, mux.Driver{MaxLinks: 1}, func(w *world) {
		active, _ := w.connect()
		second := w.newHost().Provider
		time.Sleep(2 * time.Second)
		require.ErrorContains(w, w.dial(second, serverAddr), "it has 1, which is its Driver.MaxLinks")
		active.Free()
		require.ErrorIs(w, w.dial(second, serverAddr), cm.ErrRefused)
		time.Sleep(time.Second)
		w.works(testnet.Connect(w, second, w.listener))
		assert.Equal(w, 1, w.links())
		require.ErrorIs(w, w.dial(w.client.Provider, serverAddr), cm.ErrRefused)
	})
}

func TestAPlainClientMakesNoLinkGiveWay(t *testing.T) {
	inWorld(t, mux.Driver{MaxLinks: 1}, func(w *world) {
		active, _ := w.connect()
		active.Free()
		time.Sleep(2 * time.Second)
		require.ErrorAs(w, w.dial(w.plain(), serverAddr), new(*cm.RejectError))
		assert.Equal(w, 1, w.links())
	})
}

func TestAListenerWithoutMemorySaysSo(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		w.server.nic.Fail(sim.Register, errors.New("no\nmemory")).Once()
		err := w.dial(w.client.Provider, serverAddr)
		require.ErrorIs(w, err, cm.ErrRefused)
		assert.ErrorContains(w, err, `"no\nmemory"`)
		w.works(w.connect())
	})
}

func TestAddresses(t *testing.T) {
	n := &testnet.Net{Driver: mux.Driver{Over: iwarp.Driver{}}}
	for _, c := range []struct{ listen, bind, dial, from string }{
		{"127.0.0.1", "", "localhost", "127.0.0.1"},
		{"127.0.0.1", ":0", "127.0.0.1", "127.0.0.1"},
		{"127.0.0.1", "127.0.0.2:0", "127.0.0.1", "127.0.0.2"},
		{"::1", "[::1]:0", "::1", "::1"},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			if probe, err := net.Listen("tcp", net.JoinHostPort(c.from, "0")); err != nil {
				t.Skip(err)
			} else {
				require.NoError(t, probe.Close())
			}
			p, ctx := n.Provider(t, endpoint.Config{}), testnet.Context(t)
			ln, err := p.Listen(net.JoinHostPort(c.listen, "0"))
			require.NoError(t, err)
			active, err := p.NewEndpoint()
			require.NoError(t, err)
			if c.bind != "" {
				require.NoError(t, active.Bind(c.bind))
			}
			bound, _ := active.LocalAddr().(*net.TCPAddr)
			connect := active.Connect(net.JoinHostPort(c.dial, fmt.Sprint(ln.Addr().(*net.TCPAddr).Port)), noData)
			passive, err := ln.GetRequest(ctx)
			require.NoError(t, err)
			require.NoError(t, irp.WaitAll(ctx, passive.Accept(noData), connect))
			from := passive.RemoteAddr().(*net.TCPAddr)
			assert.Equal(t, active.LocalAddr().String(), from.String())
			assert.Equal(t, c.from, from.IP.String())
			assert.True(t, bound == nil || bound.Port == from.Port)
		})
	}
}

// On a kernel device, the link's ids have the listener's port.
func TestThePortOfAClosedListenerIsFreeDespiteItsLinks(t *testing.T) {
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		p := n.Pair(t)
		for range 3 {
			p.Active.Free()
			p.Passive.Free()
			require.NoError(t, p.Listener.Close())
			var err error
			p.Listener, err = p.Server.Listen(p.Listener.Addr().String())
			require.NoError(t, err)
			p.Active, p.Passive = testnet.Connect(t, p.Client, p.Listener)
		}
	})
}

func TestALostSetUpHoldsUpAConnectForOnlyASecond(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		w.server.nic.Drop(cm.EventRequest).Once()
		began := time.Now()
		w.works(w.connect())
		assert.Equal(w, time.Second, time.Since(began))
		assert.Equal(w, 1, w.links())
		assert.Equal(w, 2, w.fabric.Stats().IDs, "a set-up that nobody waits for is given up")
	})
}

func TestALinkThatWasSlowToSetUpIsUsed(t *testing.T) {
	inWorld(t, mux.Driver{}, func(w *world) {
		slow := w.client.nic.Hold(sim.Connect).Once()
		_, first := w.call(w.client.Provider, serverAddr)
		w.server.nic.Drop(cm.EventRequest).Once()
		time.Sleep(2 * time.Second)
		require.ErrorIs(w, result(first), irp.ErrPending)
		slow.Clear()
		w.accept()
		w.succeed(first)
		w.works(w.connect())
		assert.EqualValues(w, 1, w.client.Stats().Links.Established)
	})
}

// A client that has yet to speak is not told that its link is retired, so the link takes a second to close.
func TestAsManyLinksAgainMayBeClosing(t *testing.T) {
	inWorld(t, mux.Driver{MaxLinks: 2}, func(w *world) {
		w.rawClient()
		w.rawClient()
		time.Sleep(10 * time.Second)
		w.rawClient()
		w.rawClient()
		require.Equal(w, 4, w.links())
		assert.ErrorIs(w, w.dial(w.client.Provider, serverAddr), cm.ErrRefused)
		time.Sleep(2 * time.Second)
		assert.Equal(w, 2, w.server.Stats().Links.Open)
	})
}
