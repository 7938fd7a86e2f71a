package sim

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// Faults injects faults. It is part of a [Device], where it aims at that device, and
// of a [Fabric], where it aims at all. Its methods are safe for concurrent use.
type Faults struct {
	fabric *Fabric
	only   *Device // nil for all
}

// Hold blocks each such call, before it has any effect, until the fault is cleared.
// Free and Close wait for a held call, as they would for a slow device.
func (s *Faults) Hold(call Call) *Fault { return s.add(&Fault{kind: kind{action: hold, call: call}}) }

// Fail makes each such call return err. A failed Post ends the connection, unless err
// is [cm.ErrLimit], which is a full queue. Deregister, Revoke and Close still release what they were
// asked to. Disconnect, Destroy and Unlisten have no result, and are not affected.
func (s *Faults) Fail(call Call, err error) *Fault {
	return s.add(&Fault{kind: kind{action: fail, call: call}, err: err})
}

// Delay holds back each such event on its way to the device, for d or until the fault
// is cleared. An id's later events wait behind it. As on InfiniBand, data that reaches
// an id ends the delay.
func (s *Faults) Delay(event cm.EventKind, d time.Duration) *Fault {
	return s.add(&Fault{kind: kind{action: delay, event: event}, delay: d})
}

// Drop loses each such event on its way to the device.
func (s *Faults) Drop(event cm.EventKind) *Fault {
	return s.add(&Fault{kind: kind{action: drop, event: event}})
}

// Repeat delivers each such event to the device twice. The second copy of a request is
// one whose client has gone.
func (s *Faults) Repeat(event cm.EventKind) *Fault {
	return s.add(&Fault{kind: kind{action: repeat, event: event}})
}

// Stall keeps Sends, Writes and Reads from or to the device pending until the fault
// is cleared.
func (s *Faults) Stall() *Fault { return s.add(&Fault{kind: kind{action: stall}}) }

func (s *Faults) add(f *Fault) *Fault {
	f.aim, f.hit, f.cleared = *s, make(chan struct{}), make(chan struct{})
	t := &s.fabric.faults
	t.mu.Lock()
	defer t.mu.Unlock()
	t.active = append(t.active, f)
	t.armed.Store(true)
	return f
}

// Clear clears every fault that was injected here, and for a fabric also those of its devices.
func (s *Faults) Clear() {
	t := &s.fabric.faults
	t.mu.Lock()
	active := slices.Clone(t.active)
	t.mu.Unlock()
	for _, f := range active {
		if s.only == nil || s.only == f.aim.only {
			f.Clear()
		}
	}
}

// Fault is an injected fault. It lasts until it is cleared.
type Fault struct {
	aim          Faults
	kind         kind
	err          error         // for fail
	delay        time.Duration // for delay
	far          *Device       // for partition
	hit, cleared chan struct{}

	// Guarded by faultTable.mu.
	once, struck bool
	calls        []Call // for trace

	postponed list.List[postponed] // guarded by Fabric.mu
}

type kind struct {
	action action
	call   Call
	event  cm.EventKind
}

type action uint8

const (
	hold action = iota
	fail
	delay
	drop
	repeat
	stall
	partition
	trace
)

// Once keeps the fault from striking again after its first hit, and returns it. What
// it has held stays held until it is cleared.
func (f *Fault) Once() *Fault {
	t := &f.aim.fabric.faults
	t.mu.Lock()
	defer t.mu.Unlock()
	f.once = true
	return f
}

// Hit returns a channel that is closed when the fault first strikes.
func (f *Fault) Hit() <-chan struct{} { return f.hit }

// Clear ends the fault, and lets go of what it holds back. It may be called again.
func (f *Fault) Clear() {
	fabric := f.aim.fabric
	fabric.mu.Lock()
	defer fabric.mu.Unlock()
	t := &fabric.faults
	t.mu.Lock()
	if i := slices.Index(t.active, f); i >= 0 {
		t.active = slices.Delete(t.active, i, i+1)
		t.armed.Store(len(t.active) > 0)
		close(f.cleared)
	}
	t.mu.Unlock()
	for p := f.postponed.Front(); p != nil; p = f.postponed.Front() {
		f.resume(p)
	}
}

// postponed is what a fault holds back.
type postponed struct {
	do     func()
	timer  *time.Timer
	member list.Node[postponed]
}

// postpone has do called when the fault's delay is over or it is cleared. Both
// postpone and do run with the fabric's lock.
func (f *Fault) postpone(do func()) {
	p := &postponed{do: do}
	f.postponed.PushBack(&p.member, p)
	if f.kind.action == delay {
		p.timer = time.AfterFunc(f.delay, func() {
			f.aim.fabric.mu.Lock()
			defer f.aim.fabric.mu.Unlock()
			f.resume(p)
		})
	}
}

func (f *Fault) resume(p *postponed) {
	if p.timer != nil {
		p.timer.Stop()
	}
	if waiting := f.postponed.Remove(&p.member); waiting {
		p.do()
	}
}

// faultTable is a fabric's faults.
type faultTable struct {
	armed  atomic.Bool // active is not empty; all that a fabric without faults reads
	mu     sync.Mutex  // may be taken with Fabric.mu held
	active []*Fault
}

// strike returns the oldest fault of kind k that aims at d, or nil. For a partition,
// far is the device on the other side.
func (d *Device) strike(k kind, far *Device) *Fault {
	t := &d.fabric.faults
	if !t.armed.Load() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range t.active {
		if f.kind == k && f.aimsAt(d) && (f.far == nil || f.far == far) && (!f.once || !f.struck) {
			if !f.struck {
				f.struck = true
				close(f.hit)
			}
			return f
		}
	}
	return nil
}

func (f *Fault) aimsAt(d *Device) bool { return f.aim.only == nil || f.aim.only == d }
