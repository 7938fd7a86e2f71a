package shm

import (
	"fmt"
	"net"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/shm/internal/mapper"
)

// This file gives a link's slabs to its connections, and takes them back.

// join takes a new outgoing connection, or returns errStale. It needs c.Mu.
func (l *link) join(c *conn) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.isShut() && l.reservation != nil {
		retired, ok := uint32(0), true
		l.touchLocked(func() { retired, ok = l.header.retired.load() })
		l.retired = l.retired || retired != 0
		if !ok {
			l.shutLocked(corrupt("flags"))
		} else if l.retired && l.used == 0 {
			l.shutLocked(errPeerGone)
		}
	}
	if l.isShut() || l.retired {
		return errStale
	}
	return l.assignSlab(c)
}

// assignSlab gives c a slab, or has it wait for one. It needs c.Mu and l.mu.
func (l *link) assignSlab(c *conn) error {
	switch {
	case l.reservation != nil && int(l.live.Load()) == len(l.slabs):
		return fmt.Errorf("%w: %d connections to this listener are open, which is its Driver.MaxConnections", cm.ErrLimit, len(l.slabs))
	case l.reservation == nil || l.used == len(l.slabs):
		c.link = l
		l.waiting.PushBack(&c.waiter, c)
		return nil
	}
	s, err := l.reservation.Allocate(c, c.leaveSlab)
	if err == nil {
		l.occupy(c, s)
	}
	return err
}

// occupy needs c.Mu and l.mu.
func (l *link) occupy(c *conn, s *mapper.Slab[conn]) {
	l.used++
	l.live.Add(1)
	lanes := &l.slabs[s.Index()]
	c.link, c.slab = l, s
	c.out, c.in = writer{lane: &lanes[l.side]}, reader{lane: &lanes[l.side.other()]}
}

// retryWaiting gives each waiting connection another try, or tells it that the link is shut.
func (l *link) retryWaiting() {
	l.mu.Lock()
	waiting := l.waiting.Values()
	l.mu.Unlock()
	for _, c := range waiting {
		c.Mu.Lock()
		l.mu.Lock()
		still, err := l.waiting.Remove(&c.waiter), l.cause
		if still {
			c.link = nil
			if err == nil {
				err = l.assignSlab(c)
			}
		}
		l.mu.Unlock()
		if still && err != nil {
			c.loseLink(err)
		} else if still {
			c.putRequest()
		}
		c.Mu.Unlock()
	}
}

// stopWaiting takes c off the list. A set-up that nobody waits for is given up, so a
// silent listener holds nothing here. It needs c.Mu.
func (l *link) stopWaiting(c *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting.Remove(&c.waiter)
	if l.reservation == nil && l.waiting.Len() == 0 {
		l.shutLocked(net.ErrClosed)
	}
}

// open makes the connection for a slab that the client has allocated.
func (l *link) open(index int) error {
	c := l.t.newConn(nil)
	c.Phase = soft.AwaitingRequest
	c.Mu.Lock()
	defer c.Mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isShut() {
		return l.cause
	}
	s, err := l.reservation.Initialize(index, c, c.leaveSlab)
	if err != nil {
		return corrupt("slab number")
	}
	l.newUntil = time.Time{}
	l.occupy(c, s)
	return nil
}

// vacate frees a slab that both sides are done with.
func (l *link) vacate(s *mapper.Slab[conn]) error {
	err := s.Deinitialize()
	l.mu.Lock()
	l.used--
	waiting := l.waiting.Len() > 0
	if l.used == 0 && l.retired {
		l.shutLocked(errPeerGone)
	} else if l.used == 0 && l.side == server {
		l.checkIdleAfter(l.t.IdleTimeout)
	}
	l.mu.Unlock()
	if waiting {
		l.retryWaiting()
	}
	return err
}
