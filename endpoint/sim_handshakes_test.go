package endpoint_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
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

const timeout = 10 * time.Second

var twoTurns = endpoint.Config{MaxHandshakes: 2, ConnectTimeout: timeout}

// burst starts count Connects, each with its number as private data.
func burst(t *testing.T, p *endpoint.Provider, l *endpoint.Listener, count int) (eps []*endpoint.Endpoint, connects []*irp.Request) {
	for i := range count {
		ep := newEndpoint(t, p)
		eps = append(eps, ep)
		connects = append(connects, ep.Connect(l.Addr().String(), cm.Params{PrivateData: []byte{byte(i)}}))
		synctest.Wait()
	}
	return eps, connects
}

func TestSimBurstToASlowServerDoesNotTimeOut(t *testing.T) {
	for name, answer := range map[string]func(*endpoint.Endpoint){
		"accepts": func(ep *endpoint.Endpoint) { ep.Accept(noData) },
		"rejects": (*endpoint.Endpoint).Free,
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				client, nic := onDevice(t, n, twoTurns)
				l := n.Listen(t, n.Provider(t, endpoint.Config{Backlog: 2}))
				_, connects := burst(t, client, l, 20)
				started := 0
				for i, connect := range connects {
					time.Sleep(timeout / 3)
					started += strings.Count(fmt.Sprint(nic.calls.Take()), "Resolve")
					require.Equal(t, min(i+2, 20), started)
					passive := getRequest(t, l)
					require.EqualValues(t, i, passive.PrivateData()[0], "turns go in order")
					answer(passive)
					if err := result(t, connect); name == "accepts" {
						require.NoError(t, err)
					} else {
						require.ErrorAs(t, err, new(*cm.RejectError))
					}
				}
			})
		})
	}
}

// Some devices report a refusal from the call itself, and not as an event.
func TestSimRefusalFromTheCallIsAnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &testnet.Net{Driver: testnet.Fabric(t, sim.Config{})}
		client, nic := onDevice(t, n, endpoint.Config{MaxHandshakes: 1, ConnectTimeout: timeout})
		l := n.Listen(t, n.Provider(t, defaults))
		release := nic.Hold(sim.Connect).Clear
		nic.Fail(sim.Connect, cm.ErrRefused).Once()
		_, connects := burst(t, client, l, 2)
		time.Sleep(timeout - time.Second)
		release()
		require.ErrorIs(t, result(t, connects[0]), cm.ErrRefused)
		time.Sleep(timeout - time.Second)
		succeed(t, getRequest(t, l).Accept(noData), connects[1])
	})
}

func TestSimDeadServerCostsOneTimeoutAndDelaysNoOther(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		client, server := n.Provider(t, twoTurns), n.Provider(t, defaults)
		dead, start := n.Listen(t, server), time.Now()
		_, early := burst(t, client, dead, 10)
		testnet.Connect(t, client, n.Listen(t, server))
		assert.Zero(t, time.Since(start))

		time.Sleep(time.Second)
		_, late := burst(t, client, dead, 10)
		for i, connect := range slices.Concat(early, late) {
			require.ErrorIs(t, result(t, connect), context.DeadlineExceeded)
			require.Equal(t, timeout+time.Duration(i/10)*time.Second, time.Since(start))
		}
	})
}

func TestSimTurnPassesOnHoweverAHandshakeEnds(t *testing.T) {
	for name, end := range map[string]func(*endpoint.Endpoint, *irp.Request){
		"Free":       func(ep *endpoint.Endpoint, _ *irp.Request) { ep.Free() },
		"Disconnect": func(ep *endpoint.Endpoint, _ *irp.Request) { ep.Disconnect() },
		"Cancel":     func(_ *endpoint.Endpoint, connect *irp.Request) { connect.Cancel() },
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				client, server := n.Provider(t, twoTurns), n.Provider(t, defaults)
				l := n.Listen(t, server)
				eps, connects := burst(t, client, l, 5)
				for i, arrived := range [][2]int{{2, 2}, {0, 3}} { // a waiter, then one under way
					end(eps[arrived[0]], connects[arrived[0]])
					synctest.Wait()
					require.Equal(t, arrived[1], server.Stats().Endpoints, "step %d", i)
				}
				for _, want := range []byte{0, 1, 3, 4} {
					passive := getRequest(t, l)
					require.Equal(t, want, passive.PrivateData()[0])
					passive.Accept(noData)
				}
				succeed(t, connects[1], connects[3], connects[4])
			})
		})
	}
}

func TestSimCloseStartsNoWaitingConnect(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		client, nic := onDevice(t, n, twoTurns)
		_, connects := burst(t, client, n.Listen(t, n.Provider(t, defaults)), 100)
		nic.calls.Take()
		require.NoError(t, client.Close())
		assert.NotContains(t, nic.calls.Take(), sim.Resolve)
		for _, connect := range connects {
			require.ErrorIs(t, connect.Err(), net.ErrClosed)
		}
	})
}

func TestSimAcceptEndsWithoutTheClient(t *testing.T) {
	for want, wait := range map[error]func(*irp.Request){
		context.Canceled:         (*irp.Request).Cancel,
		context.DeadlineExceeded: func(*irp.Request) { time.Sleep(timeout) },
	} {
		bubble(t, func(t *testing.T, n *testnet.Net) {
			client, nic := onDevice(t, n, defaults)
			l := n.Listen(t, n.Provider(t, twoTurns))
			nic.Hold(sim.Establish)
			_, connect := call(t, client, l)
			passive := getRequest(t, l)
			accept, in := passive.Accept(noData), passive.Recv(nil)
			time.Sleep(time.Nanosecond)
			assert.Equal(t, endpoint.Accepting, passive.State())
			wait(accept)
			synctest.Wait()
			require.ErrorIs(t, accept.Err(), want)
			require.ErrorIs(t, in.Err(), cm.ErrDisconnected)
			require.ErrorIs(t, connect.Err(), cm.ErrDisconnected)
		})
	}
}

func TestSimDefaultTimeoutHoldsWhileTheDeviceIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nic := testnet.Fabric(t, sim.Config{})
		p, err := endpoint.Open(nic, defaults)
		require.NoError(t, err)
		release, start := nic.Hold(sim.Connect).Clear, time.Now()
		require.ErrorIs(t, result(t, newEndpoint(t, p).Connect("127.0.0.1:1", noData)), context.DeadlineExceeded)
		assert.Equal(t, 10*time.Second, time.Since(start))
		release()
		require.NoError(t, p.Close())
	})
}

func TestSimConnectionOutlivesTheTimeout(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		time.Sleep(2 * testnet.Patience)
		tell(t, c.Active, c.Passive)
	})
}

func TestSimTimeoutFollowsTheAnswersAhead(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		client := n.Provider(t, endpoint.Config{ConnectTimeout: timeout})
		l := n.Listen(t, n.Provider(t, defaults))
		_, connects := burst(t, client, l, 200)
		for range 199 {
			time.Sleep(timeout / 20)
			getRequest(t, l).Accept(noData)
		}
		getRequest(t, l) // and never answer it
		require.NoError(t, irp.WaitAll(t.Context(), connects[:199]...))

		for range 10 {
			time.Sleep(timeout / 10)
			testnet.Connect(t, client, l)
		}
		synctest.Wait()
		assert.ErrorIs(t, connects[199].Err(), context.DeadlineExceeded, "answers to later Connects don't count")
	})
}

func TestSimAnswerToALateComerSparesTheBurst(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		client := n.Provider(t, endpoint.Config{ConnectTimeout: timeout})
		l := n.Listen(t, n.Provider(t, defaults))
		_, connects := burst(t, client, l, 30)
		var taken []*endpoint.Endpoint
		for range connects {
			taken = append(taken, getRequest(t, l))
		}
		for _, ep := range taken {
			time.Sleep(timeout * 7 / 100)
			ep.Accept(noData)
			synctest.Wait()
			testnet.Connect(t, client, l)
		}
		require.NoError(t, irp.WaitAll(t.Context(), connects...))
	})
}

func TestSimOverlappingBurstsEachKeepTheirLastAnswer(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		client := n.Provider(t, endpoint.Config{ConnectTimeout: timeout})
		l := n.Listen(t, n.Provider(t, defaults))
		start := time.Now()
		at := func(seconds time.Duration) { time.Sleep(seconds*time.Second - time.Since(start)) }
		// pair starts two Connects. The server can answer the first, and ignores the second.
		pair := func() (first *endpoint.Endpoint, ignored *irp.Request) {
			_, connects := burst(t, client, l, 2)
			first = getRequest(t, l)
			getRequest(t, l)
			return first, connects[1]
		}
		a, behindA := pair()
		at(2)
		b, behindB := pair()
		at(3)
		a.Accept(noData)
		at(7)
		b.Accept(noData)
		at(9)
		testnet.Connect(t, client, l)

		<-behindA.Done()
		assert.Equal(t, 13*time.Second, time.Since(start))
		<-behindB.Done()
		assert.Equal(t, 17*time.Second, time.Since(start))
	})
}
