package storm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func init() { roles["puppet"] = puppet }

// puppet has one endpoint, and does one thing for each order.
func puppet(ctx context.Context, args []string, orders <-chan string) error {
	p, err := endpoint.Open(driverNamed(args[0]), endpoint.Config{})
	if err != nil {
		return err
	}
	ln, err := p.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	var ep *endpoint.Endpoint
	for order := range orders {
		switch verb, addr, _ := strings.Cut(order, " "); verb {
		case "dial":
			ep, err = p.Dial(ctx, addr, cm.Params{})
		case "take":
			ep, err = ln.GetRequest(ctx)
		case "accept":
			err = ep.Accept(cm.Params{}).Wait(ctx)
		case "send":
			err = ep.Send(nil).Wait(ctx)
		case "recv":
			err = ep.Recv(nil).Wait(ctx)
		case "leave": // without closing the provider
			ep.Free()
			os.Exit(0)
		}
		if err != nil {
			return err
		}
		fmt.Println(ln.Addr())
	}
	return nil
}

// eachPuppet runs test with a peer in another process, as the client and as the server.
func eachPuppet(t *testing.T, test func(t *testing.T, p *endpoint.Provider, ep *endpoint.Endpoint, peer *actor)) {
	eachProcessTransport(t, func(t *testing.T, name string, n *testnet.Net) {
		n.MayLose = true
		t.Run("client", func(t *testing.T) {
			p, peer := n.Provider(t, endpoint.Config{}), startActor(t, "puppet "+name, nil)
			ln := n.Listen(t, p)
			accepted := make(chan *endpoint.Endpoint, 1)
			go func() {
				ep, err := ln.GetRequest(testnet.Context(t))
				assert.NoError(t, errors.Join(err, ep.Accept(cm.Params{}).Wait(testnet.Context(t))))
				accepted <- ep
			}()
			peer.ask("dial " + ln.Addr().String())
			test(t, p, <-accepted, peer)
		})
		t.Run("server", func(t *testing.T) {
			p, peer := n.Provider(t, endpoint.Config{}), startActor(t, "puppet "+name, nil)
			ep, connect := call(t, p, peer)
			peer.ask("accept")
			require.NoError(t, connect.Wait(testnet.Context(t)))
			test(t, p, ep, peer)
		})
	})
}

const overMux = "mux+iwarp"

func driverNamed(name string) cm.Driver {
	transport, shared := strings.CutPrefix(name, "mux+")
	return named.Driver{Transport: transport, Mux: shared}
}

// eachProcessTransport runs test on all the transports that reach another process, at once.
func eachProcessTransport(t *testing.T, test func(t *testing.T, name string, n *testnet.Net)) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, name := range []string{"auto", "iwarp", "shm", overMux} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) { test(t, name, &testnet.Net{Driver: driverNamed(name), Host: "127.0.0.1"}) })
		})
	}
}

// call returns when the peer's application has the request.
func call(t *testing.T, p *endpoint.Provider, peer *actor) (*endpoint.Endpoint, *irp.Request) {
	ep, err := p.NewEndpoint()
	require.NoError(t, err)
	connect := ep.Connect(peer.ask("address"), cm.Params{})
	peer.ask("take")
	return ep, connect
}

func exchange(t *testing.T, ep *endpoint.Endpoint, peer *actor) {
	require.NoError(t, ep.Send(nil).Wait(testnet.Context(t)))
	peer.ask("recv")
	peer.ask("send")
	require.NoError(t, ep.Recv(nil).Wait(testnet.Context(t)))
}

func TestCrashIsNoOrderlyEnd(t *testing.T) {
	for name, before := range map[string]func(*testing.T, *endpoint.Endpoint, *actor){
		"at once":       func(*testing.T, *endpoint.Endpoint, *actor) {},
		"idle":          func(*testing.T, *endpoint.Endpoint, *actor) { time.Sleep(20 * time.Millisecond) },
		"after traffic": exchange,
	} {
		t.Run(name, func(t *testing.T) {
			eachPuppet(t, func(t *testing.T, p *endpoint.Provider, ep *endpoint.Endpoint, peer *actor) {
				before(t, ep, peer)
				peer.Kill()
				require.ErrorIs(t, ep.NotifyDisconnect().Wait(testnet.Context(t)), cm.ErrDisconnected)
				assert.NotZero(t, p.Stats().Failures)
				assert.Zero(t, p.Stats().Undelivered, "the peer had everything")
			})
		})
	}
}

func TestExitStraightAfterFreeIsOrderly(t *testing.T) {
	eachPuppet(t, func(t *testing.T, p *endpoint.Provider, ep *endpoint.Endpoint, peer *actor) {
		in := ep.Recv(nil)
		require.NoError(t, peer.Send("send\nleave"))
		require.NoError(t, in.Wait(testnet.Context(t)))
		if p.Limits().Network != overMux { // where only Close waits for the end mark to leave
			require.NoError(t, ep.NotifyDisconnect().Wait(testnet.Context(t)))
		}
	})
}

func TestRefusedMeansNeverSeen(t *testing.T) {
	eachProcessTransport(t, func(t *testing.T, name string, n *testnet.Net) {
		peer := startActor(t, "puppet "+name, nil)
		_, connect := call(t, n.Provider(t, endpoint.Config{}), peer)
		peer.Kill()
		require.Error(t, connect.Wait(testnet.Context(t)))
		require.NotErrorIs(t, connect.Err(), cm.ErrRefused)
	})
}

func TestShutdownWaitsForAStoppedPeer(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*actor, context.CancelFunc)
		want error
	}{
		"continued": {func(peer *actor, _ context.CancelFunc) { peer.Resume() }, nil},
		"killed":    {func(peer *actor, _ context.CancelFunc) { peer.Kill() }, cm.ErrUndelivered},
		"left":      {func(_ *actor, leave context.CancelFunc) { leave() }, cm.ErrUndelivered},
	} {
		t.Run(name, func(t *testing.T) {
			eachPuppet(t, func(t *testing.T, p *endpoint.Provider, ep *endpoint.Endpoint, peer *actor) {
				exchange(t, ep, peer)
				peer.Pause()
				require.NoError(t, ep.Send(nil).Wait(testnet.Context(t)))
				ep.Free()
				ctx, cancel := context.WithCancel(testnet.Context(t))
				defer cancel()
				result := make(chan error, 1)
				go func() { result <- p.Shutdown(ctx) }()
				require.Never(t, func() bool { return len(result) > 0 }, 50*time.Millisecond, 10*time.Millisecond)
				c.then(peer, cancel)
				require.ErrorIs(t, <-result, c.want)
				if c.want == nil {
					peer.ask("recv")
				}
			})
		})
	}
}
