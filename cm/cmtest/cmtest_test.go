package cmtest_test

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/cm/sim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// variant is sim with other limits, and with a change to each outgoing id.
type variant struct {
	cm.Transport
	fabric    *sim.Fabric
	limits    func(*cm.Limits)
	id        func(cm.ID, cm.Sink) cm.ID
	forgetful bool // its pools take no slot back
}

func (v variant) Open(options cm.Options) (_ cm.Transport, err error) {
	v.Transport, err = v.fabric.Open(options)
	return v, err
}

func (v variant) Limits() cm.Limits {
	limits := v.Transport.Limits()
	if v.limits != nil {
		v.limits(&limits)
	}
	return limits
}

func (v variant) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := v.Transport.NewID(sink)
	if err == nil && v.id != nil {
		id = v.id(id, sink)
	}
	return id, err
}

func (v variant) NewRecvPool(buffers []byte, size int, memory cm.Registration) (cm.RecvPool, error) {
	pool, err := v.Transport.NewRecvPool(buffers, size, memory)
	if v.forgetful {
		pool = forgetfulPool{pool}
	}
	return pool, err
}

// poster is an id with a Post of its own.
type poster struct {
	cm.ID
	post func(cm.ID, *cm.Op) error
}

func (p poster) Post(op *cm.Op) error { return p.post(p.ID, op) }

func posting(post func(cm.ID, *cm.Op) error) func(cm.ID, cm.Sink) cm.ID {
	return func(id cm.ID, _ cm.Sink) cm.ID { return poster{id, post} }
}

func TestSuiteKeepsWithinLimits(t *testing.T) {
	driver := variant{
		fabric: sim.NewFabric(sim.Config{}),
		limits: func(l *cm.Limits) {
			l.QueueDepth, l.MaxMessage, l.MaxUnregistered, l.MaxChain, l.MaxBuffers = 16, 100_000, 512, 5, 3
		},
		id: posting(func(id cm.ID, op *cm.Op) error {
			for op, length := op, 1; op != nil; op, length = op.Next, length+1 {
				if op.Len() > 100_000 || op.Len() > 512 && op.Memory == nil || length > 5 || len(op.More) >= 3 {
					return errors.New("the suite broke a limit")
				}
			}
			return id.Post(op)
		}),
	}
	cmtest.Run(t, cmtest.Config{Driver: driver, Host: "127.0.0.1"})
	assert.Empty(t, driver.fabric.Violations())
}

type lazyDisconnect struct{ cm.ID }

func (lazyDisconnect) Disconnect(error) {}

type lateEvent struct {
	cm.ID
	sink cm.Sink
}

func (l lateEvent) Destroy() {
	l.sink.Event(cm.Event{Kind: cm.EventEnded})
	l.ID.Destroy()
}

type forgetfulPool struct{ cm.RecvPool }

func (forgetfulPool) Post(int) {}

// forgetfulID gives its transport the pool that it knows.
type forgetfulID struct{ cm.ID }

func (id forgetfulID) RecvFrom(pool cm.RecvPool, receiver cm.Receiver) error {
	return id.ID.RecvFrom(pool.(forgetfulPool).RecvPool, receiver)
}

type forgetfulSink struct{ cm.ListenSink }

func (s forgetfulSink) Request(id cm.ID, e cm.Event) cm.Sink {
	return s.ListenSink.Request(forgetfulID{id}, e)
}

func (v variant) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	if v.forgetful {
		sink = forgetfulSink{sink}
	}
	return v.Transport.Listen(addr, sink)
}

// restless is an id that holds its Sends from Poll on, and does not heed Rest.
type restless struct {
	cm.ID
	polled atomic.Bool
}

func (r *restless) Poller() cm.Poller { return r }
func (r *restless) Poll() bool        { return !r.polled.Swap(true) }
func (r *restless) Rest()             {}

func (r *restless) Post(op *cm.Op) error {
	if r.polled.Load() && op.Kind == cm.OpSend {
		return nil
	}
	return r.ID.Post(op)
}

var faults = map[string]struct {
	driver       variant
	test, report string
}{
	"padding that is not declared": {
		variant{limits: func(l *cm.Limits) { l.PadsData = false }},
		"Handshake", "Connect's private data",
	},
	"Disconnect that does not flush": {
		variant{id: func(id cm.ID, _ cm.Sink) cm.ID { return lazyDisconnect{id} }},
		"EndConnection/Disconnect/active", "Disconnect returned before a recv was complete",
	},
	"event after Disconnect": {
		variant{id: func(id cm.ID, sink cm.Sink) cm.ID { return lateEvent{id, sink} }},
		"EndConnection/Disconnect/active", `event "ended" after Disconnect`,
	},
	"second completion": {
		variant{id: posting(func(id cm.ID, op *cm.Op) error {
			defer op.Done.Complete(len(op.Buf), nil)
			return id.Post(op)
		})},
		"EitherSideSendsFirst/active", "a send completed twice",
	},
	"Write to the wrong place": {
		variant{id: posting(func(id cm.ID, op *cm.Op) error {
			op.Remote.Addr++
			return id.Post(op)
		})},
		"WriteRead/active", "the peer's memory",
	},
	"chain that loses its head": {
		variant{id: posting(func(id cm.ID, op *cm.Op) error {
			if op.Done == nil {
				op = op.Next
			}
			return id.Post(op)
		})},
		"Chains/order/active", "the peer's memory",
	},
	"ErrLimit after a part of the chain": {
		variant{id: posting(func(id cm.ID, op *cm.Op) error {
			if op.Next == nil {
				return id.Post(op)
			}
			return errors.Join(cm.ErrLimit, id.Post(&cm.Op{Kind: op.Kind, Buf: op.Buf, Remote: op.Remote}))
		})},
		"Chains/full", "the peer's memory",
	},
	"Send that gathers backwards": {
		variant{id: posting(func(id cm.ID, op *cm.Op) error {
			slices.Reverse(op.More)
			return id.Post(op)
		})},
		"Gather/active", "gathered message",
	},
	"pool that takes no slot back": {
		variant{forgetful: true},
		"Pools/shared", "no receive posted",
	},
	"Rest that does nothing": {
		variant{id: func(id cm.ID, _ cm.Sink) cm.ID { return &restless{ID: id} }},
		"Polling/Rest/active", "timed out",
	},
}

var fault = flag.String("fault", "", "run the suite on a transport with this fault, so that it fails")

// A failing test cannot be observed from within, so each fault gets a process.
func TestSuiteCatchesFaults(t *testing.T) {
	if *fault != "" {
		driver := faults[*fault].driver
		driver.fabric = sim.NewFabric(sim.Config{})
		cmtest.Run(t, cmtest.Config{Driver: driver, Host: "127.0.0.1", Timeout: 100 * time.Millisecond})
		return
	}
	self, err := os.Executable()
	require.NoError(t, err)
	for name, f := range faults {
		out, err := exec.CommandContext(t.Context(), self, "-fault", name, "-test.run", "^"+t.Name()+"$/^"+f.test).CombinedOutput()
		assert.Error(t, err, name)
		assert.Contains(t, string(out), f.report, name)
	}
}
