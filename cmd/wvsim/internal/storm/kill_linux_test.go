package storm

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func init() { roles["churn"] = churnUntilKilled }

// churnUntilKilled is a client of the address that it is sent, or else a server.
func churnUntilKilled(ctx context.Context, args []string, orders <-chan string) error {
	p, err := endpoint.Open(driverNamed(args[0]), endpoint.Config{})
	if err != nil {
		return err
	}
	ln, err := p.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	addr := <-orders
	fmt.Println(ln.Addr())
	ctx, stop := context.WithTimeout(ctx, testnet.Patience)
	defer stop()
	if addr != "" {
		return churn(ctx, p, addr)
	}
	echoOnce(ctx, ln)
	return nil
}

const churnMessage = 100 << 10

// churn makes short connections, several at a time, until each of those has met a failure.
func churn(ctx context.Context, p *endpoint.Provider, addr string) error {
	var clients sync.WaitGroup
	failures := make([]error, 8)
	for i := range failures {
		clients.Go(func() {
			for buf := make([]byte, churnMessage>>(2*i)); failures[i] == nil; {
				var ep *endpoint.Endpoint
				ep, failures[i] = p.Dial(ctx, addr, cm.Params{})
				if ep != nil {
					failures[i] = errors.Join(ep.Send(buf).Wait(ctx), ep.Recv(buf).Wait(ctx))
					ep.Free()
				}
			}
		})
	}
	clients.Wait()
	return errors.Join(failures...)
}

// echoOnce returns each connection's first message, and frees it only when it has ended.
func echoOnce(ctx context.Context, ln *endpoint.Listener) {
	var served sync.WaitGroup
	defer served.Wait()
	for ep, err := ln.GetRequest(ctx); err == nil; ep, err = ln.GetRequest(ctx) {
		served.Go(func() {
			defer ep.Free()
			buf := make([]byte, churnMessage)
			in := ep.Recv(buf)
			ep.Accept(cm.Params{})
			if err := in.Wait(ctx); err == nil {
				ep.Send(buf[:in.N()])
			}
			_ = ep.NotifyDisconnect().Wait(ctx) // however it ends
		})
	}
}

// footprint is what a dead peer must not leave behind.
type footprint struct {
	endpoint.Alive
	goroutines, descriptors int
}

func footprintOf(p *endpoint.Provider) footprint {
	descriptors, _ := os.ReadDir("/proc/self/fd") // a failure shows as a difference
	return footprint{p.Stats().Alive, runtime.NumGoroutine(), len(descriptors)}
}

func (f footprint) within(limit footprint) bool {
	return f.Alive == limit.Alive && f.goroutines <= limit.goroutines && f.descriptors <= limit.descriptors
}

func TestAKilledPeerLeavesNothingOfItsLink(t *testing.T) {
	for _, transport := range []string{"auto", "shm", overMux} {
		t.Run(transport, func(t *testing.T) { killPeers(t, transport) })
	}
}

func killPeers(t *testing.T, transport string) {
	for _, victim := range []string{"client", "server"} {
		t.Run(victim, func(t *testing.T) {
			n := &testnet.Net{Driver: driverNamed(transport), Host: "127.0.0.1", MayLose: true}
			p := n.Provider(t, endpoint.Config{})
			ln := n.Listen(t, p)
			var serving sync.WaitGroup
			defer serving.Wait()
			defer ln.Close()
			serving.Go(func() { echoOnce(t.Context(), ln) })
			baseline, random := footprintOf(p), rand.New(rand.NewPCG(1, 1))
			connected := func() bool { return p.Stats().Connects+p.Stats().Accepts > 0 }
			// On a slow machine, all of the first few kills may come before any connection.
			for i := 0; i < size(5, 200) || !connected() && i < 200; i++ {
				// The delays are spread evenly over their orders of magnitude, so some fall within the set-up.
				delay := time.Duration(random.Int64N(int64(20*time.Millisecond) >> random.IntN(8)))
				t.Run("", func(t *testing.T) { killAfter(t, delay, p, ln, victim) })
			}
			// A server on auto waits for seconds for each client that was killed on TCP, so those waits overlap.
			for deadline := time.Now().Add(testnet.Patience); !footprintOf(p).within(baseline); time.Sleep(time.Millisecond) {
				require.True(t, time.Now().Before(deadline), "%+v, and at first %+v", footprintOf(p), baseline)
			}
			assert.True(t, connected())
		})
	}
}

func killAfter(t *testing.T, delay time.Duration, p *endpoint.Provider, ln *endpoint.Listener, victim string) {
	peer := startActor(t, "churn "+p.Limits().Network, nil)
	var clients sync.WaitGroup
	defer clients.Wait()
	if victim == "client" {
		peer.ask(ln.Addr().String())
	} else {
		addr := peer.ask("")
		clients.Go(func() { assert.NotErrorIs(t, churn(testnet.Context(t), p, addr), context.DeadlineExceeded) })
	}
	time.Sleep(delay)
	peer.Kill()
}
