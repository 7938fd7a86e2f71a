package cmtest

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// end is an id, and the sink that holds it to the contract.
type end struct {
	suite   *suite
	device  *device
	id      cm.ID
	destroy func()
	events  chan cm.Event
	verdict chan error // from EventSettled
	inSink  atomic.Bool

	request, established cm.Event
	peerData             []byte
	registerAll          bool // give transfers a Memory even where none is needed

	mu                      sync.Mutex
	last                    cm.EventKind
	connected, unsettled    bool
	maySettle               bool // a transfer with no Done may have succeeded
	disconnected, destroyed bool
	recvs, others           []*transfer // not yet complete, in posting order
}

func (d *device) newEnd() *end {
	e := &end{suite: d.suite, device: d, events: make(chan cm.Event, cm.EventEnded), verdict: make(chan error, 1)}
	e.destroy = sync.OnceFunc(func() {
		e.id.Destroy()
		e.silence(&e.destroyed, "Destroy returned")
	})
	return e
}

func (d *device) keep(e *end) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ends = append(d.ends, e)
}

func (d *device) newID() *end {
	e := d.newEnd()
	var err error
	e.id, err = d.NewID(e)
	require.NoError(d.suite, err)
	d.keep(e)
	return e
}

func (e *end) disconnect() {
	e.id.Disconnect(nil)
	e.silence(&e.disconnected, "Disconnect returned")
}

func (e *end) silence(flag *bool, when string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	*flag = true
	e.checkFlushed(when)
}

// checkFlushed needs e.mu.
func (e *end) checkFlushed(when string) {
	for _, t := range slices.Concat(e.recvs, e.others) {
		if t.accepted {
			e.suite.breach("%s before a %v was complete", when, t.Kind)
		}
	}
}

// sinkCall runs f, with e.mu held, as the body of an event or completion.
func (e *end) sinkCall(what fmt.Stringer, f func()) {
	if overlaps := e.inSink.Swap(true); overlaps {
		e.suite.breach("sink call (%v) overlaps another for the same id", what)
	}
	defer e.inSink.Store(false)
	runtime.Gosched() // gives an overlap time to show
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.destroyed && what != cm.EventSettled {
		e.suite.breach("sink call (%v) after Destroy", what)
	}
	f()
}

// Event implements [cm.Sink].
func (e *end) Event(event cm.Event) {
	e.sinkCall(event.Kind, func() {
		switch {
		case event.Kind == cm.EventSettled:
			e.onSettled(event)
		case e.disconnected:
			e.suite.breach("event %q after Disconnect", event.Kind)
		case event.Kind <= max(e.last, cm.EventRequest) || event.Kind > cm.EventEnded,
			e.last == cm.EventRequest && event.Kind < cm.EventEstablished:
			e.suite.breach("event %q after %q", event.Kind, e.last)
		default:
			e.last = event.Kind
			e.connected = e.connected || event.Kind == cm.EventEstablished
			if event.Kind == cm.EventEnded {
				e.checkFlushed("EventEnded came")
			}
			e.events <- event // has room for one of each kind
		}
	})
}

// next returns the next event, which should be one of kinds. EventEnded gives its
// reason as the error.
func (e *end) next(kinds ...cm.EventKind) (cm.Event, error) {
	event, err := receive(e.suite, e.events, fmt.Sprintf("event %q", kinds))
	switch {
	case err != nil || slices.Contains(kinds, event.Kind):
	case event.Kind != cm.EventEnded:
		err = fmt.Errorf("event %q, want one of %q", event.Kind, kinds)
		e.suite.breach("%w", err)
	case event.Err == nil:
		err = cm.ErrDisconnected
	default:
		err = event.Err
	}
	return event, err
}

// ended waits for EventEnded, and returns its reason.
func (e *end) ended() error {
	e.suite.Helper()
	event, err := e.next(cm.EventEnded)
	require.NoError(e.suite, err)
	return event.Err
}

func (e *end) resolve(addr string) error {
	done, err := e.id.Resolve(addr)
	if err == nil && !done {
		_, err = e.next(cm.EventResolved)
	}
	return err
}

// dial takes the active side through the whole handshake.
func (e *end) dial(addr string, data []byte) error {
	if err := e.resolve(addr); err != nil {
		return err
	}
	if err := e.id.Connect(cm.Params{PrivateData: slices.Clone(data)}); err != nil {
		return err
	}
	event, err := e.next(cm.EventReply, cm.EventEstablished)
	e.peerData = event.Data
	if err == nil && event.Kind == cm.EventReply {
		err = e.id.Establish()
		if err == nil {
			event, err = e.next(cm.EventEstablished)
		}
	}
	e.established = event
	return err
}

// accept takes the passive side through the whole handshake.
func (e *end) accept(data []byte) (err error) {
	err = e.id.Accept(cm.Params{PrivateData: slices.Clone(data)})
	if err == nil {
		e.established, err = e.next(cm.EventEstablished)
	}
	return err
}
