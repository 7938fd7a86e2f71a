package mux

import (
	"encoding/binary"

	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/cmerr"
)

// receive handles the completions that are there now. It takes in every frame, whatever its
// connection's receiver does, so that none waits behind another. An error is the peer's fault.
func (l *link) receive() error {
	l.haveLeft(l.completed.Load())
	for arrived := l.arrived.Load(); l.consumed < arrived; l.consumed++ {
		b := &l.in[l.consumed%depth]
		if err := l.consume(b.op.Buf[:b.n]); err != nil {
			return err
		}
		l.post(&b.op)
	}
	return nil
}

func (l *link) consume(b []byte) (err error) {
	if len(b) < messageHeader {
		return badInput("message header")
	}
	if l.consumed-l.reported >= depth { // or a peer that takes nothing could pile up answers
		return badInput("message, beyond the link's credit")
	}
	acked := binary.BigEndian.Uint64(b)
	if acked < l.acked || acked > l.posted {
		return badInput("acknowledgement")
	}
	if acked > l.acked {
		l.noteProgress()
		l.acked = acked
		l.haveLeft(acked) // an answer may overtake the completion of what it answers
	}
	var f frame
	for b = b[messageHeader:]; len(b) > 0 && err == nil; {
		b, err = f.parse(b)
		if err == nil {
			err = l.handle(&f)
		}
	}
	return err
}

func (l *link) handle(f *frame) error {
	switch {
	case f.kind == kindRequest:
		return l.onRequest(f)
	case f.number > l.last:
		return badInput("connection number")
	case f.kind == kindRetire:
		return l.onRetire(f.number)
	}
	c := l.conns[f.number]
	if c == nil {
		return nil
	}
	c.Mu.Lock()
	defer c.Mu.Unlock()
	defer l.reactOnLink(c)
	switch {
	case f.kind.isSegment():
		return c.onSegment(f)
	case f.kind == kindCredit:
		return c.onCredit(f.Offset)
	}
	return c.onAnswer(f)
}

func (c *conn) onSegment(f *frame) error {
	switch {
	case c.QP.Closed():
	case c.Phase == soft.Requested && f.Kind == soft.End:
		c.End(cmerr.ErrGaveUp)
	case c.Phase != soft.Open:
		return badInput("handshake")
	case f.Kind == soft.Send:
		if err := c.charge(f); err != nil {
			return err
		}
	}
	if taken := c.QP.Deliver(&f.Segment); !taken {
		return errOverrun
	}
	return nil
}
