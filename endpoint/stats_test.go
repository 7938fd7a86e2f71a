package endpoint_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// tallied is a client, and a server with room for one request, each on its own device.
type tallied struct {
	client, server *endpoint.Provider
	near, far      device
	l              *endpoint.Listener
}

func newTallied(t *testing.T, n *testnet.Net) (s tallied) {
	s.client, s.near = onDevice(t, n, endpoint.Config{ConnectTimeout: time.Second})
	s.server, s.far = onDevice(t, n, endpoint.Config{Backlog: 1, MaxEndpoints: 2})
	s.l = n.Listen(t, s.server)
	return s
}

func (s tallied) connect(t *testing.T) (active, passive *endpoint.Endpoint) {
	return testnet.Connect(t, s.client, s.l)
}

func (s tallied) dial(ctx context.Context, t *testing.T) {
	ep := newEndpoint(t, s.client)
	require.Error(t, ep.Connect(s.l.Addr().String(), noData).Wait(ctx))
	synctest.Wait() // or Free might find the worker still in its call
	ep.Free()
}

func TestSimTotals(t *testing.T) {
	type totals = endpoint.Totals
	type failures = endpoint.Failures
	gaveUp := totals{Failures: failures{Cancelled: 1}} // what the server sees of such a client
	failConnect := func(err error) func(*testing.T, tallied) {
		return func(t *testing.T, s tallied) {
			s.near.Fail(sim.Connect, err)
			s.dial(t.Context(), t)
		}
	}
	for name, c := range map[string]struct {
		do             func(*testing.T, tallied)
		client, server totals
	}{
		"ends in order are no failures": {
			do: func(t *testing.T, s tallied) {
				active, _ := s.connect(t)
				succeed(t, active.Disconnect())
				_, passive := s.connect(t)
				passive.Free()
			},
			client: totals{Connects: 2}, server: totals{Accepts: 2},
		},
		"a refused call counts nothing": {
			do: func(t *testing.T, s tallied) {
				active, passive := s.connect(t)
				require.Error(t, passive.Reject(nil))
				require.Error(t, result(t, active.Connect(s.l.Addr().String(), noData)))
			},
			client: totals{Connects: 1}, server: totals{Accepts: 1},
		},
		"Reject": {
			do: func(t *testing.T, s tallied) {
				call(t, s.client, s.l)
				require.NoError(t, getRequest(t, s.l).Reject(nil))
			},
			client: totals{Failures: failures{Rejected: 1}}, server: totals{Rejects: 1},
		},
		"Free of a request is no call of Reject": {
			do: func(t *testing.T, s tallied) {
				call(t, s.client, s.l)
				getRequest(t, s.l).Free()
			},
			client: totals{Failures: failures{Rejected: 1}},
		},
		"nobody listens": {
			do: func(t *testing.T, s tallied) {
				require.NoError(t, s.l.Close())
				s.dial(t.Context(), t)
			},
			client: totals{Failures: failures{Refused: 1}},
		},
		"Backlog": {
			do: func(t *testing.T, s tallied) {
				call(t, s.client, s.l)
				call(t, s.client, s.l)
			},
			client: totals{Failures: failures{Refused: 1}}, server: totals{BacklogDrops: 1},
		},
		"MaxEndpoints": {
			do: func(t *testing.T, s tallied) {
				s.connect(t)
				s.connect(t)
				s.dial(t.Context(), t)
			},
			client: totals{Connects: 2, Failures: failures{Refused: 1}}, server: totals{Accepts: 2, BacklogDrops: 1},
		},
		"ConnectTimeout": {
			do:     func(t *testing.T, s tallied) { s.dial(t.Context(), t) },
			client: totals{Failures: failures{TimedOut: 1}}, server: gaveUp,
		},
		"the deadline of a Wait": {
			do: func(t *testing.T, s tallied) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
				defer cancel()
				s.dial(ctx, t)
			},
			client: totals{Failures: failures{TimedOut: 1}}, server: gaveUp,
		},
		"Cancel": {
			do: func(t *testing.T, s tallied) {
				_, connect := call(t, s.client, s.l)
				synctest.Wait()
				connect.Cancel()
			},
			client: totals{Failures: failures{Cancelled: 1}}, server: gaveUp,
		},
		"Free in a handshake": {
			do: func(t *testing.T, s tallied) {
				ep, _ := call(t, s.client, s.l)
				synctest.Wait()
				ep.Free()
			},
			client: totals{Failures: failures{Cancelled: 1}}, server: gaveUp,
		},
		"Disconnect in a handshake": {
			do: func(t *testing.T, s tallied) {
				ep, _ := call(t, s.client, s.l)
				synctest.Wait()
				succeed(t, ep.Disconnect())
			},
			client: totals{Failures: failures{Cancelled: 1}}, server: gaveUp,
		},
		"Free in a device call": {
			do: func(t *testing.T, s tallied) {
				hold, ep := s.near.Hold(sim.Connect), newEndpoint(t, s.client)
				together(func() { ep.Connect(s.l.Addr().String(), noData) }, func() {
					<-hold.Hit()
					assert.Equal(t, 1, s.client.Stats().QueueDepth)
					together(ep.Free, ep.Free, func() {
						synctest.Wait()
						hold.Clear()
					})
				})
			},
			client: totals{FlushWaits: 1, Failures: failures{Cancelled: 1}}, server: gaveUp,
		},
		"partition": {
			do: func(t *testing.T, s tallied) {
				s.connect(t)
				s.near.Partition(nil)
				s.dial(t.Context(), t)
			},
			client: totals{Connects: 1, Failures: failures{Unreachable: 2}}, server: totals{Accepts: 1, Failures: failures{Unreachable: 1}},
		},
		"a wrong key": {
			do: func(t *testing.T, s tallied) {
				active, _ := s.connect(t)
				active.Write([]byte("x"), cm.Remote{Len: 1, Key: 1})
			},
			client: totals{Connects: 1, Failures: failures{Access: 1}}, server: totals{Accepts: 1, Failures: failures{Access: 1}},
		},
		"no receive": {
			do: func(t *testing.T, s tallied) {
				active, _ := s.connect(t)
				active.Send([]byte("x"))
			},
			client: totals{Connects: 1, NoReceive: 1, Failures: failures{Protocol: 1}}, server: totals{Accepts: 1, NoReceive: 1, Failures: failures{Protocol: 1}},
		},
		"a cancelled transfer": {
			do: func(t *testing.T, s tallied) {
				active, _ := s.connect(t)
				active.Recv(nil)
				active.Recv(nil).Cancel()
			},
			client: totals{Connects: 1, Failures: failures{Cancelled: 1}}, server: totals{Accepts: 1},
		},
		"the deadline of a transfer's Wait": {
			do: func(t *testing.T, s tallied) {
				active, _ := s.connect(t)
				ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
				defer cancel()
				require.Error(t, active.Recv(nil).Wait(ctx))
			},
			client: totals{Connects: 1, Failures: failures{TimedOut: 1}}, server: totals{Accepts: 1},
		},
		"a transfer behind one that failed unnoticed": {
			do: func(t *testing.T, s tallied) {
				active, _ := s.connect(t)
				active.Write([]byte("x"), cm.Remote{})
				active.Send(nil)
			},
			client: totals{Connects: 1, Failures: failures{Access: 1}}, server: totals{Accepts: 1, Failures: failures{Cancelled: 1}},
		},
		"a refused transfer breaks nothing": {
			do: func(t *testing.T, s tallied) {
				active, _ := s.connect(t)
				require.ErrorIs(t, active.Write([]byte("x"), cm.Remote{}).Err(), cm.ErrAccess)
			},
			client: totals{Connects: 1}, server: totals{Accepts: 1},
		},
		"a pool is closed under its connection": {
			do: func(t *testing.T, s tallied) {
				pool, err := s.server.NewRecvPool(1, 1)
				require.NoError(t, err)
				_, connect := call(t, s.client, s.l)
				passive := getRequest(t, s.l)
				require.NoError(t, passive.RecvFrom(pool))
				succeed(t, passive.Accept(noData), connect)
				require.NoError(t, pool.Close())
			},
			client: totals{Connects: 1}, server: totals{Accepts: 1, Failures: failures{Cancelled: 1}},
		},
		"too long": {
			do: func(t *testing.T, s tallied) {
				active, passive := s.connect(t)
				passive.Recv(make([]byte, 1))
				active.Send([]byte("xx"))
			},
			client: totals{Connects: 1, Failures: failures{Protocol: 1}}, server: totals{Accepts: 1, Failures: failures{Protocol: 1}},
		},
		"a broken protocol": {do: failConnect(cm.ErrProtocol), client: totals{Failures: failures{Protocol: 1}}},
		"an unknown error":  {do: failConnect(errors.New("odd")), client: totals{Failures: failures{Other: 1}}},
		"device removal": {
			do: func(t *testing.T, s tallied) {
				s.connect(t)
				s.near.Remove()
			},
			client: totals{Connects: 1, Failures: failures{DeviceRemoved: 1}}, server: totals{Accepts: 1, Failures: failures{Unreachable: 1}},
		},
		"a reset": {
			do: func(t *testing.T, s tallied) {
				s.connect(t)
				s.far.Kill()
			},
			client: totals{Connects: 1, Failures: failures{Other: 1}}, server: totals{Accepts: 1, Failures: failures{DeviceRemoved: 1}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, n *testnet.Net) {
				s := newTallied(t, n)
				c.do(t, s)
				synctest.Wait()
				want := c.client
				want.ConnectLatency.Counts[0] = want.Connects // no time passes in them
				assert.Equal(t, want, s.client.Stats().Totals, "client")
				assert.Equal(t, c.server, s.server.Stats().Totals, "server")
			})
		})
	}
}

func TestSimConnectLatency(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		client, l := n.Provider(t, defaults), n.Listen(t, n.Provider(t, defaults))
		var want endpoint.Histogram
		for took, bucket := range map[time.Duration]int{
			999: 0, time.Microsecond: 1, 1023 * time.Microsecond: 10, 1024 * time.Microsecond: 11, 50 * time.Second: 25,
		} {
			_, connect := call(t, client, l)
			time.Sleep(took)
			succeed(t, getRequest(t, l).Accept(noData), connect)
			want.Counts[bucket]++
			want.Sum += took
		}
		assert.Equal(t, want, client.Stats().ConnectLatency)
	})
}

func TestSimAlive(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		s := newTallied(t, n)
		_, passive := s.connect(t)
		call(t, s.client, s.l) // it stays in the backlog
		b := register(t, s.server, make([]byte, 100), cm.Local).Bytes()
		for range 3 {
			passive.Recv(b)
		}
		synctest.Wait()
		want := endpoint.Alive{Endpoints: 2, IDs: 2, Listeners: 1, Regions: 1, RegisteredBytes: 100, Requests: 3}
		assert.Equal(t, want, s.server.Stats().Alive)
	})
}
