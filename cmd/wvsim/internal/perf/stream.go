package perf

import (
	"github.com/wv/wv/internal/meter"
	"github.com/wv/wv/irp"
)

// stream is the streams of one or more connections, which one goroutine keeps full.
type stream struct {
	connections []*connection
	slots       []*slot
	pieces      int // operations in each slot
}

func (c *client) newStream(connections ...*connection) *stream {
	s := &stream{connections: connections, pieces: 1}
	if c.Batched {
		s.pieces = c.Pieces
	}
	for range c.Window() / s.pieces {
		for _, conn := range connections {
			s.slots = append(s.slots, c.newSlot(conn))
		}
	}
	return s
}

// run returns when the server has all that was sent.
func (s *stream) run(m *meter.Meter) error {
	keepFull := s.throughPort
	if len(s.connections) == 1 {
		keepFull = s.inOrder
	}
	err := keepFull(m)
	for i := 0; i < len(s.slots) && err == nil; i++ {
		err = s.slots[i].await()
	}
	for _, conn := range s.connections {
		switch {
		case err != nil:
		case conn.op == Send:
			m.Operations++
			err = conn.flow.sendLast(conn.out)
		case conn.op == Write:
			err = conn.ep.Flush().Wait(forever)
		}
	}
	return err
}

// inOrder serves one connection, whose slots complete in the order of their posting.
func (s *stream) inOrder(m *meter.Meter) error {
	for {
		for _, slot := range s.slots {
			if !m.Running() {
				return nil
			}
			if err := slot.post(s.pieces); err != nil {
				return err
			}
			m.Operations += int64(s.pieces)
		}
	}
}

// throughPort posts each slot again when a port reports its completion.
func (s *stream) throughPort(m *meter.Meter) error {
	port := irp.NewPort()
	defer port.Close()
	post := func(i uint64) error {
		if err := s.slots[i].post(s.pieces); err != nil {
			return err
		}
		m.Operations += int64(s.pieces)
		return s.slots[i].req.Notify(port, i)
	}
	for i := range s.slots {
		if err := post(uint64(i)); err != nil {
			return err
		}
	}
	completions := make([]irp.Completion, 64)
	for pending := len(s.slots); pending > 0; {
		n, err := port.Wait(forever, completions)
		if err != nil {
			return err
		}
		for _, c := range completions[:n] {
			switch {
			case c.Err != nil:
				err = c.Err
			case m.Running():
				err = post(c.Tag)
			default:
				pending--
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
