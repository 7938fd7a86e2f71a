package endpoint_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/endpointtest"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// actor is one side of a connection's whole life. It stops at its first failure.
type actor struct {
	nic       *sim.Device
	provider  *endpoint.Provider
	listener  *endpoint.Listener
	port      *irp.Port
	pool      *endpoint.RecvPool // nil if it posts its own receive
	done      <-chan struct{}
	callbacks atomic.Int64

	mu   sync.Mutex
	ep   *endpoint.Endpoint
	reqs []*irp.Request
}

func (a *actor) own(ep *endpoint.Endpoint, err error) *endpoint.Endpoint {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		a.ep = ep
	}
	return a.ep
}

func (a *actor) note(req *irp.Request) *irp.Request {
	req.OnComplete(func(error) { a.callbacks.Add(1) })
	a.mu.Lock()
	defer a.mu.Unlock()
	_ = req.Notify(a.port, uint64(len(a.reqs))) // checkPort would miss its completion
	a.reqs = append(a.reqs, req)
	return req
}

// expectMessage reports whether the endpoint is ready for one.
func (a *actor) expectMessage(ep *endpoint.Endpoint) bool {
	if a.pool != nil {
		return ep.RecvFrom(a.pool) == nil
	}
	a.note(ep.Recv(make([]byte, 8)))
	return true
}

func (a *actor) checkPort(t *testing.T) {
	a.port.Close()
	completions := make([]irp.Completion, len(a.reqs)+1)
	n, _ := a.port.Wait(t.Context(), completions)
	require.Equal(t, len(a.reqs), n, "one completion for each request")
	for _, c := range completions[:n] {
		assert.Equal(t, a.reqs[c.Tag].Err(), c.Err)
	}
}

// checkPool allows the one message and then the end, or a part of that.
func (a *actor) checkPool(t *testing.T) {
	require.NoError(t, a.pool.Close())
	var ends []bool
	for m, err := a.pool.Next(t.Context()); err == nil; m, err = a.pool.Next(t.Context()) {
		ends = append(ends, m.Ended)
		require.NoError(t, m.Release())
	}
	assert.Contains(t, [][]bool{nil, {false}, {true}, {false, true}}, ends)
}

func (a *actor) do(req *irp.Request) bool { return a.note(req).Wait(context.Background()) == nil }

func (a *actor) pending() (*endpoint.Endpoint, []*irp.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.ep, slices.DeleteFunc(slices.Clone(a.reqs), func(r *irp.Request) bool { return !errors.Is(r.Err(), irp.ErrPending) })
}

// play is a client and a server with one worker each.
type play struct {
	client, server actor
	// transfer is the client's.
	transfer func(*endpoint.Endpoint, cm.Remote) *irp.Request
	reject   bool
	region   *endpoint.Region // the server's
	// established runs on the client's goroutine before the transfer.
	established func()
	// extras keep a worker or a turn busy.
	extras []*endpoint.Endpoint
}

func (p *play) runClient() {
	a := &p.client
	ep := a.own(a.provider.NewEndpoint())
	if ep == nil {
		return
	}
	defer ep.Free()
	if ep.Bind(":0") != nil || !a.expectMessage(ep) {
		return
	}
	if a.do(ep.Connect("server:1", noData)) {
		a.note(ep.NotifyDisconnect())
		p.established()
		var remote cm.Remote
		_ = remote.UnmarshalBinary(ep.PrivateData()) // or else the transfer fails
		_ = a.do(p.transfer(ep, remote)) && a.do(ep.Disconnect())
	}
}

func (p *play) runServer(ctx context.Context) {
	a := &p.server
	ep := a.own(a.listener.GetRequest(ctx))
	if ep == nil {
		return
	}
	defer ep.Free()
	if !a.expectMessage(ep) {
		return
	}
	offer := p.offer(ep)
	if p.reject {
		_ = ep.Reject(nil)
		return
	}
	_ = a.do(ep.Accept(cm.Params{PrivateData: offer})) && a.do(ep.NotifyDisconnect())
}

// offer closes one grant, and returns another for the client. That one is left to Free.
func (p *play) offer(ep *endpoint.Endpoint) (remote []byte) {
	if g, err := p.region.Grant(ep, 0, 8, cm.RemoteRead); err == nil {
		_ = g.Close()
	}
	if g, err := p.region.Grant(ep, 0, 8, readWrite|cm.RemoteAtomic); err == nil {
		remote, _ = g.Remote().MarshalBinary()
	}
	return remote
}

// step is a point at which the play stops until the faults are cleared.
type step struct {
	// stop injects the fault. For a step within the transfer, it runs once connected.
	stop     func(*play) *sim.Fault
	transfer func(*endpoint.Endpoint, cm.Remote) *irp.Request
	// inCall names the side whose endpoint is then inside a device call.
	inCall string
}

func (p *play) side(name string) *actor {
	if name == "client" {
		return &p.client
	}
	return &p.server
}

// occupy sticks a's worker in another endpoint's Connect.
func (p *play) occupy(a *actor, addr string) *sim.Fault {
	fault := a.nic.Hold(sim.Connect).Once()
	ep, _ := a.provider.NewEndpoint()
	p.extras = append(p.extras, ep)
	go ep.Connect(addr, noData)
	synctest.Wait()
	return fault
}

var transfers = map[string]func(*endpoint.Endpoint, cm.Remote) *irp.Request{
	"Send":  func(ep *endpoint.Endpoint, _ cm.Remote) *irp.Request { return ep.Send(make([]byte, 8)) },
	"Write": func(ep *endpoint.Endpoint, r cm.Remote) *irp.Request { return ep.Write(make([]byte, 8), r) },
	"Read":  func(ep *endpoint.Endpoint, r cm.Remote) *irp.Request { return ep.Read(make([]byte, 8), r) },
	"Flush": func(ep *endpoint.Endpoint, r cm.Remote) *irp.Request {
		ep.Write(make([]byte, 8), r)
		return ep.Flush()
	},
	"Verbs": func(ep *endpoint.Endpoint, r cm.Remote) *irp.Request {
		b := ep.NewBatch()
		b.FetchAdd(r, 1, nil)
		b.WriteImm(make([]byte, 8), r, 1)
		return b.Post()
	},
	"Invalidate": func(ep *endpoint.Endpoint, r cm.Remote) *irp.Request {
		b := ep.NewBatch()
		b.CompareSwap(r, 0, 1, nil)
		b.SendInvalidate(r.Key)
		return b.Post()
	},
	"Batch": func(ep *endpoint.Endpoint, r cm.Remote) *irp.Request {
		b := ep.NewBatch()
		b.Read(make([]byte, 8), r)
		for range 1024 { // which makes it two chains
			b.Write(nil, r)
		}
		b.Send(make([]byte, 4), make([]byte, 4))
		return b.Post()
	},
}

func steps() map[string]step {
	all := map[string]step{
		"client behind a busy worker": {stop: func(p *play) *sim.Fault { return p.occupy(&p.client, "nobody:1") }},
		"server behind a busy worker": {stop: func(p *play) *sim.Fault { return p.occupy(&p.server, "nobody:1") }},
		"client waiting its turn": {stop: func(p *play) *sim.Fault {
			fault := p.server.nic.Drop(cm.EventRequest).Once()
			ep, _ := p.client.provider.NewEndpoint()
			p.extras = append(p.extras, ep)
			ep.Connect("server:1", noData)
			synctest.Wait()
			return fault
		}},
	}
	for side, calls := range map[string][]sim.Call{
		"client": {sim.Bind, sim.Post, sim.Resolve, sim.Connect, sim.Establish, sim.Disconnect, sim.Destroy},
		"server": {sim.Post, sim.Grant, sim.Revoke, sim.Accept, sim.Reject, sim.Destroy},
	} {
		for _, call := range calls {
			all[fmt.Sprint(side, " in ", call)] = step{inCall: side, stop: func(p *play) *sim.Fault {
				p.reject = call == sim.Reject
				return p.side(side).nic.Hold(call)
			}}
		}
	}
	for side, events := range map[string][]cm.EventKind{
		"client": {cm.EventResolved, cm.EventReply, cm.EventEstablished},
		"server": {cm.EventRequest, cm.EventEstablished, cm.EventEnded},
	} {
		for _, event := range events {
			all[fmt.Sprint(side, " before ", event)] = step{stop: func(p *play) *sim.Fault {
				if event == cm.EventEstablished {
					p.client.nic.Stall() // or data would end the delay
				}
				return p.side(side).nic.Delay(event, time.Hour)
			}}
		}
	}
	for name, transfer := range transfers {
		all["client posting "+name] = step{func(p *play) *sim.Fault { return p.client.nic.Hold(sim.Post) }, transfer, "client"}
		all[name+" on the wire"] = step{func(p *play) *sim.Fault { return p.client.nic.Stall() }, transfer, ""}
	}
	return all
}

// blow is a way to end one side.
type blow struct {
	strike func(*actor)
	// final is true if the strike returns only when the teardown is done.
	final bool
	// endsLinks is true if it also waits for the device calls and last frames of the links.
	endsLinks bool
	// errs are what the side's pending requests may fail with.
	errs []error
}

var blows = map[string]blow{
	"Free": {final: true, errs: []error{net.ErrClosed}, strike: func(a *actor) {
		if ep, _ := a.pending(); ep != nil {
			ep.Free()
		} else {
			_ = a.listener.Close()
		}
	}},
	"Close": {final: true, endsLinks: true, errs: []error{net.ErrClosed}, strike: func(a *actor) { _ = a.provider.Close() }},
	"Cancel": {errs: []error{context.Canceled, cm.ErrDisconnected}, strike: func(a *actor) {
		_, reqs := a.pending()
		for _, req := range slices.Backward(reqs) {
			req.Cancel()
		}
	}},
	"Disconnect": {errs: []error{cm.ErrDisconnected}, strike: func(a *actor) {
		if ep, _ := a.pending(); ep != nil {
			a.note(ep.Disconnect())
		}
	}},
	"removal": {errs: []error{cm.ErrDeviceRemoved, cm.ErrDisconnected}, strike: func(a *actor) { a.nic.Remove() }},
}

func TestSimTeardownAtEveryStep(t *testing.T) {
	t.Parallel()
	strikeEverywhere(t, steps(), blows, setting{})
}

func TestSimTeardownAtEveryStepWithPools(t *testing.T) {
	t.Parallel()
	steps, blows := steps(), maps.Clone(blows)
	delete(steps, "server in Post") // it posts nothing
	blows["pool's Close"] = blow{errs: []error{cm.ErrDisconnected}, strike: func(a *actor) { _ = a.pool.Close() }}
	strikeEverywhere(t, steps, blows, setting{pools: true})
}

// The device calls are the link's, so an endpoint is in none but those for its own port.
func TestSimTeardownAtEveryStepOnALink(t *testing.T) {
	t.Parallel()
	steps := steps()
	for _, unreached := range []string{
		"client behind a busy worker", "server behind a busy worker", "client waiting its turn",
		"client in Disconnect", "server in Grant", "server in Revoke", "server in Reject",
		"server in Destroy", "server before ended",
	} {
		delete(steps, unreached)
	}
	for name, step := range steps {
		if name != "client in Bind" && name != "client in Destroy" {
			step.inCall = ""
			steps[name] = step
		}
	}
	strikeEverywhere(t, steps, blows, setting{links: true})
}

// setting is how the play's two providers are made.
type setting struct{ sync, pools, links bool }

func (s setting) driver(nic *sim.Device) cm.Driver {
	if s.links {
		return mux.Driver{Over: nic}
	}
	return nic
}

func strikeEverywhere(t *testing.T, steps map[string]step, blows map[string]blow, s setting) {
	for stepName, step := range steps {
		for blowName, blow := range blows {
			for _, side := range []string{"client", "server"} {
				t.Run(stepName+"/"+blowName+" of "+side, func(t *testing.T) {
					testnet.Modes(t, func(t *testing.T, sync bool) {
						s.sync = sync
						synctest.Test(t, func(t *testing.T) { strikeAt(t, step, blow, side, s) })
					})
				})
			}
		}
	}
}

func strikeAt(t *testing.T, step step, blow blow, side string, s setting) {
	fabric, p := endpointtest.Fabric(t, sim.Config{}), &play{transfer: step.transfer, established: func() {}}
	for name, a := range map[string]*actor{"client": &p.client, "server": &p.server} {
		a.nic = fabric.NewDevice()
		a.provider = endpointtest.Open(t, s.driver(a.nic), endpoint.Config{Sync: s.sync, Workers: 1, MaxHandshakes: 1})
		var err error
		a.listener, err = a.provider.Listen(name + ":1")
		require.NoError(t, err)
		defer a.listener.Close()
		a.port = irp.NewPort()
		if s.pools {
			a.pool, err = a.provider.NewRecvPool(1, 8)
			require.NoError(t, err)
			defer a.checkPool(t)
		}
	}
	p.region = register(t, p.server.provider, make([]byte, 8), cm.Local)
	defer p.region.Close()
	defer fabric.Clear()

	var stop *sim.Fault
	if step.transfer == nil {
		p.transfer, stop = transfers["Send"], step.stop(p)
	} else {
		p.established = func() { stop = step.stop(p) }
	}
	ctx, stopServing := context.WithCancel(t.Context())
	defer stopServing()
	p.server.done = background(func() { p.runServer(ctx) })
	p.client.done = background(p.runClient)
	synctest.Wait()
	require.True(t, finished(stop.Hit()), "the play reaches the step")

	victim := p.side(side)
	_, pending := victim.pending()
	struck := background(func() {
		blow.strike(victim)
		for _, req := range pending {
			assert.False(t, blow.final && errors.Is(req.Err(), irp.ErrPending), "a request outlived the teardown")
		}
	})
	if step.inCall == side && blow.final {
		require.False(t, finished(struck), "the teardown waits for the device call")
	} else if done := finished(struck); step.inCall != side && len(p.extras) == 0 && (!s.links || !blow.endsLinks) {
		require.True(t, done, "the teardown waits for nothing else")
	}

	// No time passes, so no timeout can end what the teardown has left hanging.
	fabric.Clear()
	for _, ep := range p.extras {
		ep.Free()
	}
	require.True(t, finished(struck) && finished(p.client.done))
	stopServing()
	require.True(t, finished(p.server.done))
	for _, req := range pending {
		err := req.Err()
		expected := slices.ContainsFunc(blow.errs, func(want error) bool { return errors.Is(err, want) })
		// The side may get further before a blow takes effect, and then frees itself.
		overtaken := (!blow.final || step.inCall == side) && (err == nil || errors.Is(err, net.ErrClosed))
		assert.True(t, expected || overtaken, "a pending request's result is %v", err)
	}
	assert.Zero(t, p.region.Grants(), "grants that have outlived their endpoint")
	for _, a := range []*actor{&p.client, &p.server} {
		assert.EqualValues(t, len(a.reqs), a.callbacks.Load(), "one callback for each request")
		assert.Zero(t, a.provider.Stats().Requests)
		a.checkPort(t)
	}
}
