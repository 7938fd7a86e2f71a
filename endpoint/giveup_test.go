package endpoint_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/shm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// oneCall is a call with an endpoint of its own, as in docs/service.md. Its Connect has started.
type oneCall struct {
	t              *testing.T
	l              *endpoint.Listener
	server         *endpoint.Provider
	caller, callee *endpoint.Endpoint
	connect        *irp.Request
	granted        cm.Remote
	// memory is the server's, and so long that a transfer of it is under way for a while.
	memory []byte
	// giveUp has the caller give up while it waits for that request.
	giveUp func(*irp.Request)
}

var forCalls = cm.Params{AllowDiscard: true}

func (c *oneCall) accept() {
	c.callee = getRequest(c.t, c.l)
	succeed(c.t, c.callee.Accept(forCalls), c.connect)
}

// giveUpBehind gives up as soon as a message from the server has come.
func (c *oneCall) giveUpBehind(post func()) {
	c.accept()
	first, reply := c.caller.Recv(nil), c.caller.Recv(nil)
	post()
	succeed(c.t, first)
	c.giveUp(reply)
}

var stepsOfACall = map[string]func(*oneCall){
	"before the server takes it": func(c *oneCall) {
		eventually(c.t, "the request", func() bool { return c.server.Stats().Requested == 1 })
		c.giveUp(c.connect)
		c.callee = getRequest(c.t, c.l)
	},
	"as the server accepts and replies": func(c *oneCall) {
		c.callee = getRequest(c.t, c.l)
		reply := c.caller.Recv(nil)
		together(func() { c.giveUp(reply) }, func() {
			if err := result(c.t, c.callee.Accept(forCalls)); err == nil {
				c.callee.Write(c.memory[:1], c.granted)
				c.callee.Send(nil)
			}
		})
	},
	"before the reply": func(c *oneCall) {
		c.accept()
		c.giveUp(c.caller.Recv(nil))
		c.callee.Write(c.memory[:1], c.granted)
		c.callee.Send(nil)
	},
	"while the server writes": func(c *oneCall) {
		c.giveUpBehind(func() {
			c.callee.Send(nil)
			c.callee.Write(c.memory, c.granted)
		})
	},
	"while the server reads": func(c *oneCall) {
		c.giveUpBehind(func() {
			c.callee.Read(c.memory, c.granted)
			c.callee.Send(nil)
		})
	},
	"with a reply that it has not received": func(c *oneCall) {
		c.accept()
		succeed(c.t, c.callee.Send(nil), c.callee.Flush())
		c.caller.Free()
	},
	"within a batch": func(c *oneCall) {
		c.accept()
		succeed(c.t, c.callee.Send(nil), c.callee.Flush())
		batch := c.caller.NewBatch()
		for range 2000 { // more than one chain, and more than the server holds
			batch.Send(c.memory[:4<<10])
		}
		posted := batch.Post()
		succeed(c.t, c.callee.Recv(make([]byte, 4<<10)))
		c.giveUp(posted)
	},
}

var waysToGiveUp = map[string]func(*endpoint.Endpoint, *irp.Request){
	"Free":       func(ep *endpoint.Endpoint, _ *irp.Request) { ep.Free() },
	"Disconnect": func(ep *endpoint.Endpoint, _ *irp.Request) { ep.Disconnect() },
	"deadline": func(_ *endpoint.Endpoint, req *irp.Request) {
		ctx, cancel := context.WithDeadline(context.Background(), time.Time{})
		defer cancel()
		_ = req.Wait(ctx) // Completion may win.
	},
}

func TestACallerWhoGivesUpRaisesNoAlarm(t *testing.T) {
	clientMemory, serverMemory := make([]byte, 8<<20), make([]byte, 8<<20)
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		switch n.Driver.(type) {
		case auto.Driver, mux.Driver, shm.Driver:
		default:
			t.Skip("only a link tells a client that gives up its handshake from one that has crashed")
		}
		for step, run := range stepsOfACall {
			for way, giveUp := range waysToGiveUp {
				t.Run(step+"/"+way, func(t *testing.T) {
					var clientLog, serverLog strings.Builder
					client, server := n.Provider(t, logTo(&clientLog, slog.LevelWarn)), n.Provider(t, logTo(&serverLog, slog.LevelWarn))
					c := &oneCall{t: t, l: n.Listen(t, server), server: server, caller: newEndpoint(t, client), memory: serverMemory}
					c.giveUp = func(req *irp.Request) { giveUp(c.caller, req) }
					g, err := register(t, client, clientMemory, cm.Local).Grant(c.caller, 0, len(clientMemory), cm.RemoteRead|cm.RemoteWrite)
					require.NoError(t, err)
					c.granted, c.connect = g.Remote(), c.caller.Connect(c.l.Addr().String(), forCalls)

					run(c)
					c.caller.Free()
					eventually(t, "the server to hear of it", func() bool { return c.callee.State() == endpoint.Disconnected })
					c.callee.Free()
					for _, p := range []*endpoint.Provider{server, client} {
						assert.NoError(t, p.Shutdown(testnet.Context(t)))
						s := p.Stats()
						s.Failures.TimedOut, s.Failures.Cancelled = 0, 0
						assert.Zero(t, s.Failures, "%v", p.RecentFailures())
						assert.Zero(t, s.Undelivered)
						assert.Zero(t, s.Unreceived)
					}
					assert.Empty(t, clientLog.String())
					assert.Empty(t, serverLog.String())
				})
			}
		}
	})
}

func TestSimOnlyTheCallersOwnDeadlineGoesUnwarned(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		var log strings.Builder
		client, l := n.Provider(t, logTo(&log, slog.LevelWarn)), n.Listen(t, n.Provider(t, defaults))
		for _, patience := range []time.Duration{time.Second, time.Hour} {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			_, err := client.Dial(ctx, l.Addr().String(), forCalls)
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		require.NoError(t, client.Close())
		assert.Equal(t, endpoint.Failures{TimedOut: 2}, client.Stats().Failures)
		assert.Equal(t, 1, strings.Count(log.String(), "\n"))
		assert.Contains(t, log.String(), "no answer from the peer within")
	})
}

// No application has chosen to do without those messages.
func TestAllowDiscardExcusesNoMessageOfADroppedClient(t *testing.T) {
	n := &testnet.Net{Driver: auto.Driver{}, Host: "127.0.0.1"}
	server := n.Provider(t, defaults)
	c := &oneCall{t: t, l: n.Listen(t, server), caller: newEndpoint(t, n.Provider(t, defaults))}
	c.connect = c.caller.Connect(c.l.Addr().String(), forCalls)
	c.accept()
	release := c.l.Hold(c.callee)
	defer release()
	succeed(t, c.caller.Send([]byte("message")), c.caller.Flush())
	c.callee.Free()
	assert.EqualValues(t, 1, server.Stats().Unreceived)
}
