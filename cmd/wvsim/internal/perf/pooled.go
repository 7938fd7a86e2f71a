package perf

import (
	"cmp"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/meter"
	"github.com/wv/wv/irp"
)

// next returns a pool's next message. The end of any connection is an error.
func next(pool *endpoint.RecvPool) (endpoint.Message, error) {
	m, err := pool.Next(forever)
	if err == nil && m.Ended {
		err = cmp.Or(m.Err, cm.ErrDisconnected)
	}
	return m, err
}

// pinger makes the round trips of Sends on all connections, with one goroutine and one pool.
type pinger struct {
	pool  *endpoint.RecvPool
	pings map[*endpoint.Endpoint]*ping
}

// ping is a connection's round trip under way.
type ping struct {
	*slot
	began time.Duration
}

func (c *client) newPinger() (*pinger, error) {
	// A connection's next echo may come while its last is still held.
	pool, err := c.provider.NewRecvPool(poolSize(c.Connections, 2), c.Size)
	if err != nil {
		return nil, err
	}
	p := &pinger{pool, map[*endpoint.Endpoint]*ping{}}
	for _, conn := range c.connections {
		if err := conn.ep.RecvFrom(pool); err != nil {
			return nil, err
		}
		p.pings[conn.ep] = &ping{slot: c.newSlot(conn)}
	}
	return p, nil
}

// poolSize returns the buffers with which every connection can hold that many. One
// connection may hold only half of a pool.
func poolSize(connections, each int) int { return max(connections, 2) * each }

func (p *pinger) run(m *meter.Meter) error {
	for _, ping := range p.pings {
		ping.began = m.Begin()
		if err := ping.post(1); err != nil {
			return err
		}
	}
	for pending := len(p.pings); pending > 0; {
		echo, err := next(p.pool)
		if err != nil {
			return err
		}
		ping := p.pings[echo.Endpoint]
		m.End(ping.began)
		if m.Running() {
			ping.began = m.Begin()
			err = ping.post(1)
		} else {
			pending--
			copy(ping.in, echo.Bytes) // The last echo is kept for verify.
			err = ping.await()
		}
		if err := cmp.Or(err, echo.Release()); err != nil {
			return err
		}
	}
	return nil
}

// poolReceiver takes the Sends of all a session's connections, with one goroutine and one pool.
type poolReceiver struct {
	pool    *endpoint.RecvPool
	stream  bool
	senders map[*endpoint.Endpoint]*sender
}

// sender is what a poolReceiver knows of one connection.
type sender struct {
	sink
	batch *endpoint.Batch
	// echoing is the request that sends held back, or nil before the first message.
	echoing *irp.Request
	held    endpoint.Message
}

// add comes before the endpoint's Accept.
func (r *poolReceiver) add(s sink) error {
	r.senders[s.ep] = &sender{sink: s, batch: s.ep.NewBatch()}
	return s.ep.RecvFrom(r.pool)
}

// run returns when a connection has ended.
func (r *poolReceiver) run() error {
	var from *sender
	for {
		m, err := next(r.pool)
		if err != nil {
			return err
		}
		if from == nil || from.ep != m.Endpoint {
			from = r.senders[m.Endpoint]
		}
		if r.stream {
			err = from.count(m)
		} else {
			err = from.echo(m)
		}
		if err != nil {
			return err
		}
	}
}

func (s *sender) count(m endpoint.Message) error {
	due := s.taken.Add(m.Bytes, s.credits)
	if err := m.Release(); err != nil || !due {
		return err
	}
	return s.sendReceipt()
}

// echo sends m back from the pool's buffer. It keeps m until the next message, by when the
// echo has arrived, so that no connection makes the others wait.
func (s *sender) echo(m endpoint.Message) error {
	if s.echoing != nil {
		if err := s.echoing.Await(forever); err != nil {
			return err
		}
		// The echo lets the client send again, so a buffer must be free before it goes.
		if err := s.held.Release(); err != nil {
			return err
		}
	}
	s.batch.Send(m.Bytes)
	s.echoing, s.held = s.batch.Post(), m
	return nil
}
