package meter

import (
	"bytes"
	"io"
	"net"
	"time"
)

// Conns is a measurement on any kind of net.Conn.
type Conns struct {
	// Stream sends one way. Otherwise each connection makes one round trip at a time.
	Stream bool
	// Size is the bytes in one message, and Count the number of connections.
	Size, Count int
	Duration    time.Duration
}

// Measure makes the connections, whose far ends must be in [Conns.Serve], and closes them afterwards.
func (c Conns) Measure(dial func() (net.Conn, error)) (Result, error) {
	conns := make([]net.Conn, c.Count)
	for i := range conns {
		conn, err := dial()
		if err != nil {
			return Result{}, err
		}
		defer conn.Close()
		conns[i] = conn
	}
	return c.measure(func(i int, out, in []byte) Loop {
		if c.Stream {
			return stream(conns[i], out)
		}
		return RoundTrips(func() error { return Exchange(conns[i], out, in) })
	})
}

// MeasureCalls has Count goroutines repeat call, which must fill reply with the request's echo.
func (c Conns) MeasureCalls(call func(request, reply []byte) error) (Result, error) {
	return c.measure(func(_ int, out, in []byte) Loop {
		return RoundTrips(func() error { return call(out, in) })
	})
}

func (c Conns) measure(newLoop func(i int, out, in []byte) Loop) (Result, error) {
	var w Workload
	outs, ins := make([][]byte, c.Count), make([][]byte, c.Count)
	for i := range c.Count {
		outs[i], ins[i] = make([]byte, c.Size), make([]byte, c.Size)
		w.Loops = append(w.Loops, newLoop(i, outs[i], ins[i]))
	}
	w.Reset = func(seed int) {
		for i, out := range outs {
			Fill(out, i+seed)
		}
	}
	w.Verify = func() error {
		for i, out := range outs {
			// A stream has been checked by its receipt.
			if !c.Stream && !bytes.Equal(ins[i], out) {
				return ErrCorrupt
			}
		}
		return nil
	}
	return w.Measure(c.Duration)
}

// Exchange writes request, and reads an answer that fills reply.
func Exchange(conn net.Conn, request, reply []byte) error {
	if _, err := conn.Write(request); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, reply)
	return err
}

func stream(conn net.Conn, message []byte) Loop {
	var sent uint64
	return func(m *Meter) error {
		for ; m.Running(); m.Operations++ {
			if _, err := conn.Write(message); err != nil {
				return err
			}
		}
		message[0] = LastMark
		receipt := make([]byte, ReceiptSize)
		if err := Exchange(conn, message, receipt); err != nil {
			return err
		}
		m.Operations++
		sent += uint64(m.Operations)
		return ParseReceipt(receipt).Confirm(sent, message)
	}
}

// Serve answers one connection until it fails. The error is io.EOF if the client has closed it.
func (c Conns) Serve(from io.Reader, to io.Writer) error {
	a := c.NewAnswerer(to)
	for {
		if _, err := io.ReadFull(from, a.message); err != nil {
			return err
		}
		if err := a.answer(); err != nil {
			return err
		}
	}
}

// Answerer does what [Conns.Serve] does, for a server that passes it the client's bytes by io.Copy.
type Answerer struct {
	to      io.Writer
	stream  bool
	message []byte
	filled  int
	taken   Receipt
}

// NewAnswerer returns an Answerer that writes its answers to to.
func (c Conns) NewAnswerer(to io.Writer) *Answerer {
	return &Answerer{to: to, stream: c.Stream, message: make([]byte, c.Size)}
}

// Write copies each byte once, as a file would.
func (a *Answerer) Write(b []byte) (n int, err error) {
	for n < len(b) && err == nil {
		copied := copy(a.message[a.filled:], b[n:])
		n, a.filled = n+copied, (a.filled+copied)%len(a.message)
		if a.filled == 0 {
			err = a.answer()
		}
	}
	return n, err
}

// answer echoes a round trip's message, and gives a receipt for the last of a stream.
func (a *Answerer) answer() (err error) {
	if !a.stream {
		_, err = a.to.Write(a.message)
	} else if due := a.taken.Add(a.message, 0); due {
		_, err = a.to.Write(a.taken.Put(make([]byte, ReceiptSize)))
	}
	return err
}
