package endpoint_test

import (
	"context"
	"errors"
	"flag"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// TestSimModel makes random calls on two providers. After each, every endpoint's state
// and every request's result must be what the documentation promises. Explore further
// with -rapid.seed and -rapid.checks.
func TestSimModel(t *testing.T) { checkModel(t, setting{}) }

// The model's transfers succeed only once the peer has them, and none is early. So on a link it
// makes only those that the peer can take, and removes no device.
func TestSimModelOnLinks(t *testing.T) { checkModel(t, setting{links: true}) }

func checkModel(t *testing.T, s setting) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newModel(t, s)
			defer m.finish(t)
			t.Repeat(m.actions())
		})
	})
}

const modelBacklog, modelBuffers, modelMessage = 2, 3, 8

// errRejected stands for a *cm.RejectError.
var errRejected = errors.New("rejected")

type model struct {
	setting
	fabric   *sim.Fabric
	hosts    [2]*modelHost
	ends     []*modelEnd
	requests []*modelRequest
	port     *irp.Port
	tagged   []*modelRequest // by their tags at the port
}

type modelHost struct {
	addr     string
	nic      *sim.Device
	provider *endpoint.Provider
	listener *endpoint.Listener
	other    *modelHost
	backlog  []*modelEnd
	pool     modelPool
	region   *endpoint.Region
	word     uint64 // what the region holds
	// dead and deaf are why the provider and its listener refuse calls, or nil.
	dead, deaf error
}

type modelEnd struct {
	ep              *endpoint.Endpoint // nil in a backlog
	host            *modelHost
	state           endpoint.State
	cause           error
	sendFailed      bool
	peer            *modelEnd
	handshake       *modelRequest
	recvs, watchers []*modelRequest
	batch           *endpoint.Batch
	posted          *modelRequest // the batch's last
	pooled          bool
	grants          []*endpoint.Grant // that have not ended, unless it is freed
	stale           cm.Remote         // of the last that has
	arrivals        [][]byte          // due from the pool, where nil is the end
}

type modelRequest struct {
	req         *irp.Request
	end         *modelEnd
	want        error
	buf, data   []byte // a receive's buffer, and the message due in it
	callbacks   atomic.Int64
	completions int // at the port
}

func newModel(t *rapid.T, s setting) *model {
	m := &model{setting: s, fabric: sim.NewFabric(sim.Config{}), port: irp.NewPort()}
	for i, addr := range []string{"a:1", "b:1"} {
		h := &modelHost{addr: addr, nic: m.fabric.NewDevice()}
		config := endpoint.Config{Sync: rapid.Bool().Draw(t, "sync"), Workers: 2, Backlog: modelBacklog, ConnectTimeout: timeout}
		m.hosts[i] = h
		t.Cleanup(func() { _ = h.provider.Close() })
		var err error
		h.provider, err = endpoint.Open(s.driver(h.nic), config)
		require.NoError(t, err)
		h.listener, err = h.provider.Listen(addr)
		require.NoError(t, err)
		h.pool.RecvPool, err = h.provider.NewRecvPool(modelBuffers, modelMessage)
		require.NoError(t, err)
		h.region, err = h.provider.Alloc(8, cm.Local)
		require.NoError(t, err)
	}
	m.hosts[0].other, m.hosts[1].other = m.hosts[1], m.hosts[0]
	return m
}

func (m *model) finish(t *rapid.T) {
	for _, h := range m.hosts {
		require.NoError(t, h.provider.Close())
		require.Zero(t, h.provider.Stats().Alive)
	}
	require.Empty(t, m.fabric.Violations())
}

func (m *model) actions() map[string]func(*rapid.T) {
	onHost := func(f func(*rapid.T, *modelHost)) func(*rapid.T) {
		return func(t *rapid.T) { f(t, m.hosts[rapid.IntRange(0, 1).Draw(t, "host")]) }
	}
	// Without this, most runs would spend most calls on a dead provider.
	rarely := func(f func(*rapid.T, *modelHost)) func(*rapid.T) {
		return func(t *rapid.T) {
			if rapid.IntRange(0, 9).Draw(t, "chance") == 5 {
				onHost(f)(t)
			}
		}
	}
	onEnd := func(f func(*rapid.T, *modelEnd)) func(*rapid.T) {
		return func(t *rapid.T) {
			held := slices.DeleteFunc(slices.Clone(m.ends), func(e *modelEnd) bool { return e.ep == nil })
			if len(held) == 0 {
				t.Skip("no endpoint yet")
			}
			f(t, held[len(held)-1-rapid.IntRange(0, len(held)-1).Draw(t, "endpoint, newest first")])
		}
	}
	return map[string]func(*rapid.T){
		"":               m.check,
		"NewEndpoint":    onHost(func(t *rapid.T, h *modelHost) { m.newEndpoint(t, h) }),
		"GetRequest":     onHost(func(t *rapid.T, h *modelHost) { m.getRequest(t, h) }),
		"call":           onHost(m.call),
		"establish":      onHost(m.establish),
		"Connect":        onEnd(m.connect),
		"Accept":         onEnd(m.accept),
		"Reject":         onEnd(m.reject),
		"Recv":           onEnd(m.recv),
		"Send":           onEnd(m.send),
		"message":        onEnd(m.message),
		"Batch":          onEnd(m.batch),
		"RecvFrom":       onEnd(m.recvFrom),
		"Grant":          onEnd(m.grant),
		"Grant.Close":    onEnd(m.closeGrant),
		"atomic":         onEnd(m.atomic),
		"WriteImm":       onEnd(m.writeImm),
		"Release":        onHost(m.release),
		"RecvPool.Close": rarely(m.closePool),
		"Notify":         onEnd(m.notify),
		"Flush":          onEnd(m.flush),
		"Disconnect":     onEnd(m.disconnect),
		"Free":           onEnd(func(_ *rapid.T, e *modelEnd) { e.ep.Free(); e.free() }),
		"Cancel":         m.cancel,
		"timeout":        m.timeOut,
		"Listener.Close": rarely(func(_ *rapid.T, h *modelHost) { _ = h.listener.Close(); h.closeListener() }),
		"Close":          rarely(m.close),
		"Remove":         rarely(m.remove),
	}
}

func (m *model) check(t *rapid.T) {
	synctest.Wait()
	m.checkPort(t)
	m.checkPools(t)
	m.checkGrants(t)
	endpoints, requests := map[*modelHost]int{}, map[*modelHost]int{}
	for i, e := range m.ends {
		if e.ep != nil {
			require.Equal(t, e.state, e.ep.State(), "endpoint %d", i)
		}
		if e.state != endpoint.Freed {
			endpoints[e.host]++
		}
	}
	for i, r := range m.requests {
		matches(t, r.want, r.req.Err())
		if r.pending() {
			requests[r.end.host]++
			require.Zero(t, int(r.callbacks.Load())+r.completions, "request %d", i)
			continue
		}
		require.EqualValues(t, 1, r.callbacks.Load(), "request %d", i)
		require.Equal(t, 1, r.completions, "request %d", i)
		if r.data != nil {
			require.Equal(t, r.data, r.buf[:r.req.N()])
		}
	}
	for _, h := range m.hosts {
		s := h.provider.Stats()
		require.Equal(t, [...]int{endpoints[h], endpoints[h], requests[h]}, [...]int{s.Endpoints, s.IDs, s.Requests})
	}
}

func matches(t *rapid.T, want, got error) {
	if errors.Is(want, errRejected) {
		require.ErrorAs(t, got, new(*cm.RejectError))
	} else {
		require.ErrorIs(t, got, want)
	}
}

func (m *model) expect(e *modelEnd, req *irp.Request, want error) *modelRequest {
	r := &modelRequest{req: req, end: e, want: want}
	req.OnComplete(func(error) { r.callbacks.Add(1) })
	_ = req.Notify(m.port, uint64(len(m.tagged))) // check would miss its completion
	m.requests, m.tagged = append(m.requests, r), append(m.tagged, r)
	synctest.Wait()
	return r
}

func (r *modelRequest) pending() bool { return r != nil && errors.Is(r.want, irp.ErrPending) }

func settle(result error, reqs ...*modelRequest) {
	for _, r := range reqs {
		if r.pending() {
			r.want = result
		}
	}
}

func (e *modelEnd) refusal() error {
	switch e.state {
	case endpoint.Freed:
		return net.ErrClosed
	case endpoint.Disconnected:
		return cm.ErrDisconnected
	default:
		return endpoint.ErrState
	}
}

func (e *modelEnd) over() bool { return e.state == endpoint.Disconnected || e.state == endpoint.Freed }

// end ends this side, in order if cause is nil.
func (e *modelEnd) end(cause error) {
	if e == nil || e.over() {
		return
	}
	e.state, e.cause = endpoint.Disconnected, cause
	if e.pooled {
		e.arrivals = append(e.arrivals, nil)
	}
	settle(cause, e.watchers...)
	if cause == nil {
		cause = cm.ErrDisconnected
	}
	settle(cause, e.handshake)
	settle(cm.ErrDisconnected, e.recvs...)
}

// hangUp ends both sides at this one's wish.
func (e *modelEnd) hangUp(cause error) {
	switch e.state {
	case endpoint.Requested:
		e.peer.end(errRejected)
	case endpoint.Connected:
		e.peer.end(nil)
	case endpoint.Connecting:
		e.peer.end(cm.ErrDisconnected)
	default:
	}
	e.end(cause)
}

func (e *modelEnd) free() {
	settle(net.ErrClosed, slices.Concat(e.recvs, e.watchers, []*modelRequest{e.handshake})...)
	e.pooled = false // so the pool tells of no end
	e.hangUp(nil)
	e.state = endpoint.Freed
}

func (m *model) newEndpoint(t *rapid.T, h *modelHost) *modelEnd {
	ep, err := h.provider.NewEndpoint()
	if matches(t, h.dead, err); err != nil {
		return nil
	}
	e := &modelEnd{ep: ep, host: h, state: endpoint.Idle}
	m.ends = append(m.ends, e)
	return e
}

func (m *model) getRequest(t *rapid.T, h *modelHost) *modelEnd {
	ctx, cancel := context.WithTimeout(context.Background(), time.Nanosecond)
	defer cancel()
	ep, err := h.listener.GetRequest(ctx)
	switch {
	case h.deaf != nil:
		matches(t, h.deaf, err)
	case len(h.backlog) == 0:
		matches(t, context.DeadlineExceeded, err)
	default:
		require.NoError(t, err)
		e := h.backlog[0]
		e.ep, h.backlog = ep, h.backlog[1:]
		return e
	}
	return nil
}

func (m *model) call(t *rapid.T, h *modelHost) {
	if e := m.newEndpoint(t, h); e != nil {
		m.connect(t, e)
	}
}

func (m *model) establish(t *rapid.T, h *modelHost) {
	m.call(t, h)
	if e := m.getRequest(t, h.other); e != nil {
		if rapid.Bool().Draw(t, "from the pool") {
			m.recvFrom(t, e)
		}
		m.accept(t, e)
	}
}

func (m *model) connect(_ *rapid.T, e *modelEnd) {
	to := e.host.other
	r := m.expect(e, e.ep.Connect(to.addr, noData), irp.ErrPending)
	if e.state != endpoint.Idle {
		r.want = e.refusal()
		return
	}
	e.state, e.handshake = endpoint.Connecting, r
	if to.deaf != nil || len(to.backlog) == modelBacklog {
		e.end(cm.ErrRefused)
		return
	}
	e.peer = &modelEnd{host: to, state: endpoint.Requested, peer: e}
	m.ends, to.backlog = append(m.ends, e.peer), append(to.backlog, e.peer)
}

func (m *model) accept(_ *rapid.T, e *modelEnd) {
	r := m.expect(e, e.ep.Accept(noData), nil)
	if e.state != endpoint.Requested {
		r.want = e.refusal()
		return
	}
	e.state, e.peer.state = endpoint.Connected, endpoint.Connected
	settle(nil, e.peer.handshake)
}

func (m *model) reject(t *rapid.T, e *modelEnd) {
	err := e.ep.Reject(nil)
	if e.state != endpoint.Requested {
		matches(t, e.refusal(), err)
		return
	}
	require.NoError(t, err)
	e.hangUp(nil)
}

func (m *model) recv(_ *rapid.T, e *modelEnd) {
	buf := make([]byte, modelMessage)
	r := m.expect(e, e.ep.Recv(buf), irp.ErrPending)
	r.buf = buf
	switch {
	case e.over():
		r.want = e.refusal()
	case e.pooled:
		r.want = endpoint.ErrState
	default:
		e.recvs = append(e.recvs, r)
	}
}

func (m *model) message(t *rapid.T, e *modelEnd) {
	if e.peer != nil && e.peer.ep != nil {
		m.recv(t, e.peer)
	}
	m.send(t, e)
}

func (m *model) drawMessage(t *rapid.T) []byte {
	longest := modelMessage + 2
	if m.links {
		longest = modelMessage
	}
	return pattern(rapid.IntRange(0, longest).Draw(t, "size"), rapid.Byte().Draw(t, "content"))
}

func (m *model) send(t *rapid.T, e *modelEnd) {
	if m.wouldBeHeld(e, 1) {
		return
	}
	data := m.drawMessage(t)
	r := m.expect(e, e.ep.Send(data), nil)
	r.want = e.deliver(data)
}

// wouldBeHeld reports whether a link would hold one of e's next n messages.
func (m *model) wouldBeHeld(e *modelEnd, n int) bool {
	switch to := e.peer; {
	case !m.links || e.state != endpoint.Connected:
		return false
	case to.pooled: // of whose buffers a connection gets a fair share
		return n > 1 || to.host.pool.taken > 0
	default:
		return n > len(to.recvs)
	}
}

// deliver returns the result of a Send.
func (e *modelEnd) deliver(data []byte) (err error) {
	defer func() { e.sendFailed = e.sendFailed || e.state == endpoint.Disconnected }()
	switch to := e.peer; {
	case e.state != endpoint.Connected:
		return e.refusal()
	case to.pooled && to.host.pool.taken == modelBuffers, !to.pooled && len(to.recvs) == 0:
		err = cm.ErrNoReceive
	case len(data) > modelMessage:
		err = cm.ErrTooLong
	case to.pooled:
		to.arrivals = append(to.arrivals, data)
		to.host.pool.taken++
		return nil
	default:
		in := to.recvs[0]
		in.want, in.data, to.recvs = nil, data, to.recvs[1:]
		return nil
	}
	e.end(err)
	e.peer.end(err)
	return err
}

// Nothing is ever in flight, so a Flush has its result at once.
func (m *model) flush(_ *rapid.T, e *modelEnd) {
	r := m.expect(e, e.ep.Flush(), nil)
	if e.state != endpoint.Connected && (e.state != endpoint.Disconnected || e.sendFailed) {
		r.want = e.refusal()
	}
}

func (m *model) notify(_ *rapid.T, e *modelEnd) {
	r := m.expect(e, e.ep.NotifyDisconnect(), irp.ErrPending)
	switch e.state {
	case endpoint.Disconnected:
		r.want = e.cause
	case endpoint.Idle, endpoint.Freed:
		r.want = e.refusal()
	default:
		e.watchers = append(e.watchers, r)
	}
}

func (m *model) disconnect(_ *rapid.T, e *modelEnd) {
	r := m.expect(e, e.ep.Disconnect(), nil)
	switch e.state {
	case endpoint.Idle, endpoint.Requested, endpoint.Freed:
		r.want = e.refusal()
	default:
		e.hangUp(nil)
	}
}

func (m *model) cancel(t *rapid.T) {
	if len(m.requests) == 0 {
		t.Skip("no request yet")
	}
	r := m.requests[len(m.requests)-1-rapid.IntRange(0, len(m.requests)-1).Draw(t, "request, newest first")]
	r.req.Cancel()
	if r.pending() {
		if r.want = context.Canceled; !slices.Contains(r.end.watchers, r) {
			r.end.hangUp(cm.ErrDisconnected)
		}
	}
}

func (m *model) timeOut(*rapid.T) {
	time.Sleep(timeout)
	for _, e := range m.ends {
		if e.state == endpoint.Connecting {
			e.hangUp(context.DeadlineExceeded)
		}
	}
}

func (h *modelHost) closeListener() {
	if h.deaf == nil {
		h.deaf = net.ErrClosed
	}
	for _, e := range h.backlog {
		if e.state == endpoint.Requested {
			e.peer.end(cm.ErrRefused)
			e.end(nil)
		}
		e.free()
	}
	h.backlog = nil
}

func (m *model) close(t *rapid.T, h *modelHost) {
	require.NoError(t, h.provider.Close())
	h.dead = net.ErrClosed
	h.pool.closed = true
	h.closeListener()
	for _, e := range m.ends {
		if e.host == h {
			e.free()
		}
	}
}

func (m *model) remove(_ *rapid.T, h *modelHost) {
	if m.links {
		return
	}
	h.nic.Remove()
	for _, reason := range []*error{&h.dead, &h.deaf} {
		if *reason == nil {
			*reason = cm.ErrDeviceRemoved
		}
	}
	for _, e := range m.ends {
		if e.host == h {
			e.end(cm.ErrDeviceRemoved)
			e.peer.end(cm.ErrUnreachable)
		}
	}
}
