package perf

import (
	"bytes"
	"io"
	"net"
)

// RunConns runs a test of [Conn] on any kind of net.Conn. The far end of each connection
// that dial makes must be in [ServeConn]. It closes the connections.
func RunConns(t Test, dial func() (net.Conn, error)) (Result, error) {
	var conns []*connLink
	var w workload
	for range t.Connections {
		conn, err := dial()
		if err != nil {
			return Result{}, err
		}
		defer conn.Close()
		l := &connLink{conn: conn, out: make([]byte, t.Size), in: make([]byte, max(t.Size, receiptSize))}
		conns = append(conns, l)
		if t.Stream {
			w.loops = append(w.loops, l.stream)
		} else {
			w.loops = append(w.loops, roundTrips(l.roundTrip))
		}
	}
	w.reset = func(seed int) {
		for i, l := range conns {
			fill(l.out, i+seed)
		}
	}
	w.verify = func() error {
		for _, l := range conns {
			// A stream has been checked by its receipt.
			if !t.Stream && !bytes.HasPrefix(l.in, l.out) {
				return errCorrupt
			}
		}
		return nil
	}
	return w.measure(t.Duration)
}

// connLink is the client's end of a net.Conn.
type connLink struct {
	conn    net.Conn
	out, in []byte
	sent    uint64
}

// exchange writes one message, and reads an answer of n bytes.
func (l *connLink) exchange(n int) error {
	if _, err := l.conn.Write(l.out); err != nil {
		return err
	}
	_, err := io.ReadFull(l.conn, l.in[:n])
	return err
}

func (l *connLink) roundTrip() error { return l.exchange(len(l.out)) }

func (l *connLink) stream(m *meter) error {
	for m.running() {
		if _, err := l.conn.Write(l.out); err != nil {
			return err
		}
		m.operations++
	}
	l.out[0] = lastMark
	if err := l.exchange(receiptSize); err != nil {
		return err
	}
	m.operations++
	l.sent += uint64(m.operations)
	return parseReceipt(l.in).confirm(l.sent, l.out)
}

// ServeConn answers one connection of [RunConns] until it fails. The error is io.EOF if
// the client has closed it.
func ServeConn(t Test, conn net.Conn) error {
	message, encoded := make([]byte, t.Size), make([]byte, receiptSize)
	var taken receipt
	for {
		if _, err := io.ReadFull(conn, message); err != nil {
			return err
		}
		answer := message
		if t.Stream {
			due := taken.add(message, 0)
			if !due {
				continue
			}
			answer = taken.put(encoded)
		}
		if _, err := conn.Write(answer); err != nil {
			return err
		}
	}
}
