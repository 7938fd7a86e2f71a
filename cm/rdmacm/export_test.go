//go:build rdma && guest

package rdmacm

import (
	"time"

	"github.com/wv/wv/cm"
)

// Spy is a Driver that lets a test into the one transport that it opens.
type Spy struct {
	cm.Driver
	t *transport
}

func (s *Spy) Open() (cm.Transport, error) {
	t, err := s.Driver.Open()
	s.t, _ = t.(*transport)
	return t, err
}

func (s *Spy) eachConnected(f func(*id)) {
	for _, id := range s.t.allIDs() {
		id.mu.Lock()
		if id.phase == connected {
			f(id)
		}
		id.mu.Unlock()
	}
}

// QP returns the queue pair number of a connection that is up and would get that
// queue pair's events, or 0.
func (s *Spy) QP() (number uint32) {
	s.eachConnected(func(id *id) {
		if serial(uintptr(id.qp.c.qp_context)) == id.serial {
			number = id.qp.number()
		}
	})
	return number
}

// RetransmitAfter returns that time for a connection that is up.
func (s *Spy) RetransmitAfter() (wait time.Duration) {
	s.eachConnected(func(id *id) {
		if change, err := id.changeTo(qpSending); err == nil {
			wait = 4096 << change.attr.timeout
		}
	})
	return wait
}

// WithholdReceive makes it seem that the device is slow to return a receive.
func (s *Spy) WithholdReceive() { s.eachConnected(func(id *id) { id.recvs.busy++ }) }

// KeepSpares keeps later spares from expiring.
func (s *Spy) KeepSpares() { s.t.spares.keepFor = time.Hour }

// Offers reports whether a spare has left its timewait.
func (s *Spy) Offers() bool {
	s.t.spares.mu.Lock()
	defer s.t.spares.mu.Unlock()
	return len(s.t.spares.offered) > 0
}

// SkipTimewait offers the spares at once.
func (s *Spy) SkipTimewait() {
	for _, id := range s.t.allIDs() {
		id.handle(event{kind: eventTimewaitExit})
	}
}

// HoldTeardown keeps the connections that exist from answering a goodbye.
func (s *Spy) HoldTeardown() (release func()) {
	ids := s.t.allIDs()
	for _, id := range ids {
		id.device.Lock()
	}
	return func() {
		for _, id := range ids {
			id.device.Unlock()
		}
	}
}
