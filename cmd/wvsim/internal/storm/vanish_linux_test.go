//go:build netns

package storm

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cmd/wvsim/internal/serve"
	"github.com/wv/wv/cmd/wvsim/load"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// peerTimeout is the documented default of iwarp.Driver.PeerTimeout.
const peerTimeout = 15 * time.Second

// A habit is what one side does with its connection.
type habit struct {
	sends, receives bool
	dawdles         bool // it takes a message only now and then
	sendsLate       bool // it sends its first message long after the fault
}

var activities = map[string]struct{ near, far habit }{
	"idle":              {habit{receives: true}, habit{receives: true}},
	"idle_then_sending": {habit{receives: true, sendsLate: true}, habit{receives: true}},
	"sending":           {habit{sends: true, receives: true}, habit{receives: true}},
	"receiving":         {habit{receives: true}, habit{sends: true}},
	"receiving_slowly":  {habit{dawdles: true}, habit{sends: true}},
	"blocked":           {habit{sends: true, receives: true}, habit{}},
	"pushing_back":      {habit{}, habit{sends: true}},
	"both_blocked":      {habit{sends: true}, habit{sends: true}},
}

var faults = map[string]func(*testing.T, *actor){
	"cut": func(t *testing.T, peer *actor) {
		require.Equal(t, "ok", peer.ask(far.misdirect(near)))
		require.NoError(t, ip(near.misdirect(far)))
	},
	"link_down": func(t *testing.T, _ *actor) { require.NoError(t, ip("link set near down")) },
	"killed":    func(_ *testing.T, peer *actor) { peer.Kill() },
}

func TestNetns(t *testing.T) {
	cases := map[string]func(*testing.T){"cycles_without_port_reuse": cyclesWithoutPortReuse}
	add := func(activity, fault, when string, after time.Duration) {
		cases[activity+"_"+fault+when] = func(t *testing.T) { vanish(t, activity, fault, after) }
	}
	for fault := range faults {
		for activity := range activities {
			add(activity, fault, "", 2*time.Second)
		}
		// These show too that a live peer is not timed out.
		for _, activity := range []string{"idle", "blocked", "pushing_back", "both_blocked"} {
			add(activity, fault, "_after_a_long_silence", 2*peerTimeout)
		}
	}
	runIsolated(t, cases)
}

func vanish(t *testing.T, activity, fault string, after time.Duration) {
	peer := startFar(t, "peer "+activity)
	p := (&testnet.Net{Driver: iwarp.Driver{}}).Provider(t, endpoint.Config{})
	ep, err := p.Dial(t.Context(), farAddr, cm.Params{})
	require.NoError(t, err)
	h := activities[activity].near
	ended, user := ep.NotifyDisconnect(), h.follow(t.Context(), ep, after+peerTimeout/2)
	defer user.running.Wait()
	defer ep.Free()

	time.Sleep(after)
	require.Equal(t, endpoint.Connected, ep.State(), "with the peer alive: %v", ended.Err())
	require.Zero(t, user.failed.Load(), "with the peer alive")

	faults[fault](t, peer)
	begin := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), 2*peerTimeout)
	defer cancel()
	if h.dawdles {
		// Messages that had arrived come before the end, so only a Read can tell of it.
		err = ep.Read(nil, cm.Remote{}).Wait(ctx)
	} else if err = ended.Wait(ctx); ctx.Err() == nil {
		user.running.Wait()
	}
	took := time.Since(begin)
	assert.Less(t, took, peerTimeout, "every request has failed")
	if fault != "killed" {
		assert.ErrorIs(t, err, cm.ErrUnreachable)
	}
	assert.ErrorIs(t, ep.Send(nil).Wait(ctx), cm.ErrDisconnected)

	begin = time.Now()
	ep.Free()
	freed := time.Since(begin)
	assert.Less(t, freed, time.Second, "Free")
	t.Logf("measured: ended in %v, Free in %v: %v", took.Round(100*time.Millisecond), freed, err)
}

// user follows a habit until each of its requests has failed.
type user struct {
	running sync.WaitGroup
	failed  atomic.Int32
}

func (h habit) follow(ctx context.Context, ep *endpoint.Endpoint, late time.Duration) *user {
	u := new(user)
	repeat := func(enabled bool, first, pause time.Duration, transfer func([]byte) error) {
		if !enabled {
			return
		}
		u.running.Go(func() {
			defer u.failed.Add(1)
			for end := time.Now().Add(first); time.Now().Before(end) && ep.State() == endpoint.Connected; {
				time.Sleep(50 * time.Millisecond)
			}
			for buf := make([]byte, messageSize); transfer(buf) == nil; {
				time.Sleep(pause)
			}
		})
	}
	send := func(b []byte) error {
		for range 31 { // enough in each turn to fill a socket quickly
			ep.Send(b)
		}
		return ep.Send(b).Wait(ctx)
	}
	recv := func(b []byte) error { return ep.Recv(b).Wait(ctx) }
	repeat(h.sends, 0, 10*time.Millisecond, send)
	repeat(h.sendsLate, late, time.Second, send)
	repeat(h.receives, 0, 0, recv)
	repeat(h.dawdles, 0, 700*time.Millisecond, recv)
	return u
}

const messageSize = 4096

func init() {
	roles["peer"] = farRole(func(ctx context.Context, args []string, ready func()) error {
		p, err := endpoint.Open(iwarp.Driver{}, endpoint.Config{})
		if err != nil {
			return err
		}
		defer p.Close()
		ln, err := p.Listen(farAddr)
		if err != nil {
			return err
		}
		ready()
		ep, err := ln.GetRequest(ctx)
		if err != nil {
			return err
		}
		if err := ep.Accept(cm.Params{}).Wait(ctx); err != nil {
			return err
		}
		activities[args[0]].far.follow(ctx, ep, 0)
		<-ctx.Done()
		return nil
	})
	roles["echo"] = farRole(func(ctx context.Context, _ []string, ready func()) error {
		s, err := serve.Start(iwarp.Driver{}, endpoint.Config{}, farAddr)
		if err != nil {
			return err
		}
		ready()
		<-ctx.Done()
		return s.Close()
	})
}

// Between two hosts, a socket in TIME_WAIT holds its port for a minute, and there are
// fewer ports than cycles.
func cyclesWithoutPortReuse(t *testing.T) {
	const cycles = 100_000
	startFar(t, "echo")
	require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/tcp_tw_reuse", []byte("0"), 0))
	r, err := load.Bench{Driver: iwarp.Driver{}, Cycles: cycles, InFlight: 64, Connect: farAddr}.Run(t.Context(), new(atomic.Int64))
	require.NoError(t, err)
	assert.EqualValues(t, cycles, r.Cycles)
	t.Logf("measured: %d cycles and %d failed in %.1f s", r.Cycles, r.Failed, r.Seconds)
}
