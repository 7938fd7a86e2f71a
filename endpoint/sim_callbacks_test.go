package endpoint_test

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// Each trigger completes first, on another kind of goroutine. Its callback acts, which
// completes second, and then raises a further event by asking for a refused transfer.
func TestSimCallbackThatEndsItsEndpointNeverNestsOrLosesAnEvent(t *testing.T) {
	type scene struct {
		provider *endpoint.Provider
		nic      device
		ep       *endpoint.Endpoint
		peer     *endpoint.Endpoint
		first    *irp.Request
	}
	triggers := map[string]func(scene){
		"established": func(s scene) { s.peer.Accept(noData) },
		"failed step": func(s scene) { s.nic.Fail(sim.Establish, errDevice); s.peer.Accept(noData) },
		"rejected":    func(s scene) { s.nic.Repeat(cm.EventEnded); s.peer.Free() },
		"timed out":   func(scene) {},
		"cancelled":   func(s scene) { s.first.Cancel() },
		"removed":     func(s scene) { s.nic.Remove() },
		"freed":       func(s scene) { s.ep.Free() },
		"closed":      func(s scene) { _ = s.provider.Close() },
	}
	actions := map[string]func(scene){
		"Free":       func(s scene) { s.ep.Free() },
		"Close":      func(s scene) { _ = s.provider.Close() },
		"Disconnect": func(s scene) { <-s.ep.Disconnect().Done() },
	}
	for triggerName, trigger := range triggers {
		for actionName, act := range actions {
			t.Run(triggerName+"/"+actionName, func(t *testing.T) {
				bubble(t, func(t *testing.T, n *testnet.Net) {
					var s scene
					s.provider, s.nic = onDevice(t, n, endpoint.Config{Workers: 1})
					l := n.Listen(t, n.Provider(t, defaults))
					s.ep, s.first = call(t, s.provider, l)
					s.peer = getRequest(t, l)
					steps := make(chan string, 8)
					second := s.ep.NotifyDisconnect()
					second.OnComplete(func(error) { steps <- "second" })
					s.first.OnComplete(func(error) {
						steps <- "begin"
						act(s)
						<-second.Done()
						s.ep.Recv(nil).OnComplete(func(err error) {
							assert.True(t, errors.Is(err, net.ErrClosed) || errors.Is(err, cm.ErrDisconnected), err)
							steps <- "raised"
						})
						steps <- "end"
					})
					trigger(s)
					<-s.first.Done()
					for _, want := range []string{"begin", "end", "second", "raised"} {
						require.Equal(t, want, receive(t, steps))
					}
					synctest.Wait()
					assert.Empty(t, steps)
				})
			})
		}
	}
}

func TestSimStuckCallbacksDelayNoOtherEndpoint(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, endpoint.Config{Workers: 1})
		l, stuck := n.Listen(t, p), make(chan struct{})
		defer close(stuck)
		for range 50 {
			_, connect := call(t, p, l)
			connect.OnComplete(func(error) { <-stuck })
			succeed(t, getRequest(t, l).Accept(noData), connect)
		}
		active, passive := testnet.Connect(t, p, l)
		ran := make(chan struct{})
		passive.Recv(nil).OnComplete(func(error) { close(ran) })
		active.Send(nil)
		require.True(t, finished(ran))
		require.True(t, finished(background(func() { assert.NoError(t, p.Close()) })))
	})
}
