package storm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/tools/load"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func init() { roles["puppet"] = puppet }

// puppet has one endpoint, and does one thing for each order.
func puppet(ctx context.Context, args []string, orders <-chan string) error {
	p, err := endpoint.Open(processDrivers()[args[0]], endpoint.Config{})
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
func eachPuppet(t *testing.T, test func(t *testing.T, p *endpoint.Provider, ep *endpoint.Endpoint, peer *child)) {
	eachProcessTransport(t, func(t *testing.T, name string, n *testnet.Net) {
		n.MayLose = true
		t.Run("client", func(t *testing.T) {
			p, peer := n.Provider(t, endpoint.Config{}), startChild(t, "puppet "+name, nil)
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
			p, peer := n.Provider(t, endpoint.Config{}), startChild(t, "puppet "+name, nil)
			ep, connect := call(t, p, peer)
			peer.ask("accept")
			require.NoError(t, connect.Wait(testnet.Context(t)))
			test(t, p, ep, peer)
		})
	})
}

const onLinks = "mux+iwarp"

// processDrivers returns those that reach another process, by name.
func processDrivers() map[string]cm.Driver {
	drivers := map[string]cm.Driver{onLinks: mux.Driver{Over: iwarp.Driver{}}}
	for _, transport := range load.Transports {
		if !transport.Simulated {
			drivers[transport.Name] = transport.Driver(load.Options{})
		}
	}
	return drivers
}

func eachProcessTransport(t *testing.T, test func(t *testing.T, name string, n *testnet.Net)) {
	for name, driver := range processDrivers() {
		t.Run(name, func(t *testing.T) { test(t, name, &testnet.Net{Driver: driver, Host: "127.0.0.1"}) })
	}
}

// call returns when the peer's application has the request.
func call(t *testing.T, p *endpoint.Provider, peer *child) (*endpoint.Endpoint, *irp.Request) {
	ep, err := p.NewEndpoint()
	require.NoError(t, err)
	connect := ep.Connect(peer.ask("address"), cm.Params{})
	peer.ask("take")
	return ep, connect
}

// stop returns once SIGSTOP has stopped every thread.
func (c *child) stop() {
	require.NoError(c.t, c.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(c.Pid, nil, syscall.WUNTRACED, nil)
	require.NoError(c.t, err)
}

func exchange(t *testing.T, ep *endpoint.Endpoint, peer *child) {
	require.NoError(t, ep.Send(nil).Wait(testnet.Context(t)))
	peer.ask("recv")
	peer.ask("send")
	require.NoError(t, ep.Recv(nil).Wait(testnet.Context(t)))
}

func TestCrashIsNoOrderlyEnd(t *testing.T) {
	for name, before := range map[string]func(*testing.T, *endpoint.Endpoint, *child){
		"at once":       func(*testing.T, *endpoint.Endpoint, *child) {},
		"idle":          func(*testing.T, *endpoint.Endpoint, *child) { time.Sleep(20 * time.Millisecond) },
		"after traffic": exchange,
	} {
		t.Run(name, func(t *testing.T) {
			eachPuppet(t, func(t *testing.T, p *endpoint.Provider, ep *endpoint.Endpoint, peer *child) {
				before(t, ep, peer)
				require.NoError(t, peer.Kill())
				require.ErrorIs(t, ep.NotifyDisconnect().Wait(testnet.Context(t)), cm.ErrDisconnected)
				assert.NotZero(t, p.Stats().Failures)
				assert.Zero(t, p.Stats().Undelivered, "the peer had everything")
			})
		})
	}
}

func TestExitStraightAfterFreeIsOrderly(t *testing.T) {
	eachPuppet(t, func(t *testing.T, p *endpoint.Provider, ep *endpoint.Endpoint, peer *child) {
		in := ep.Recv(nil)
		_, err := fmt.Fprint(peer.in, "send\nleave\n")
		require.NoError(t, err)
		require.NoError(t, in.Wait(testnet.Context(t)))
		if p.Limits().Network != onLinks { // where only Close waits for the end mark to leave
			require.NoError(t, ep.NotifyDisconnect().Wait(testnet.Context(t)))
		}
	})
}

func TestRefusedMeansNeverSeen(t *testing.T) {
	eachProcessTransport(t, func(t *testing.T, name string, n *testnet.Net) {
		peer := startChild(t, "puppet "+name, nil)
		_, connect := call(t, n.Provider(t, endpoint.Config{}), peer)
		require.NoError(t, peer.Kill())
		require.Error(t, connect.Wait(testnet.Context(t)))
		require.NotErrorIs(t, connect.Err(), cm.ErrRefused)
	})
}

func TestShutdownWaitsForAStoppedPeer(t *testing.T) {
	for name, c := range map[string]struct {
		signal syscall.Signal // or else the context ends
		want   error
	}{"continued": {syscall.SIGCONT, nil}, "killed": {syscall.SIGKILL, cm.ErrUndelivered}, "left": {0, cm.ErrUndelivered}} {
		t.Run(name, func(t *testing.T) {
			eachPuppet(t, func(t *testing.T, p *endpoint.Provider, ep *endpoint.Endpoint, peer *child) {
				exchange(t, ep, peer)
				peer.stop()
				require.NoError(t, ep.Send(nil).Wait(testnet.Context(t)))
				ep.Free()
				ctx, cancel := context.WithCancel(testnet.Context(t))
				defer cancel()
				result := make(chan error, 1)
				go func() { result <- p.Shutdown(ctx) }()
				require.Never(t, func() bool { return len(result) > 0 }, 50*time.Millisecond, 10*time.Millisecond)
				if c.signal == 0 {
					cancel()
				}
				require.NoError(t, peer.Signal(c.signal))
				require.ErrorIs(t, <-result, c.want)
				if c.want == nil {
					peer.ask("recv")
				}
			})
		})
	}
}
