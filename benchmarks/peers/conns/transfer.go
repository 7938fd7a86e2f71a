package main

import (
	"bufio"
	"context"
	"io"
	"iter"
	"net"

	"github.com/wv/wv/internal/tools/perf"
)

// leastRead keeps a stream of small Writes from measuring small Reads, each of which would
// cost a socket a system call.
const leastRead = 64 << 10

func (o options) trips() perf.Test {
	return perf.Test{Op: perf.Conn, Size: o.size, Connections: o.conns, Duration: o.duration}
}

func (o options) stream() perf.Test {
	t := o.trips()
	t.Stream = true
	return t
}

// rate runs the loops of "wvsim perf --op conn", which warm up and check the data.
func rate(t perf.Test, dial dialer) (float64, error) {
	r, err := perf.RunConns(t, dial)
	return r.PerSecond(), err
}

func measureTrips(o options, dial dialer) (float64, error) { return rate(o.trips(), dial) }

func measureStream(o options, dial dialer) (float64, error) { return rate(o.stream(), dial) }

func serveEcho(_ context.Context, o options, ln net.Listener) error {
	return acceptAll(ln, func(conn net.Conn) error { return perf.ServeConn(o.trips(), conn) })
}

func serveStream(_ context.Context, o options, ln net.Listener) error {
	return acceptAll(ln, func(conn net.Conn) error {
		if o.size < leastRead {
			conn = readThrough{conn, bufio.NewReaderSize(conn, leastRead)}
		}
		return perf.ServeConn(o.stream(), conn)
	})
}

// serveCopy reads by io.Copy, into a destination that copies each byte once, as a file would.
// The copy runs as a coroutine, so that no hand-over between threads is measured.
func serveCopy(_ context.Context, o options, ln net.Listener) error {
	return acceptAll(ln, func(conn net.Conn) error {
		next, stop := iter.Pull(func(yield func([]byte) bool) {
			_, _ = io.Copy(yielder(yield), conn) // The client misses its receipt if this fails.
		})
		defer stop()
		return perf.ServeConn(o.stream(), readThrough{conn, &puller{next: next}})
	})
}

// readThrough is a connection whose Reads go through a reader on top of it.
type readThrough struct {
	net.Conn
	reader io.Reader
}

func (c readThrough) Read(p []byte) (int, error) { return c.reader.Read(p) }

// yielder lends each Write to a [puller].
type yielder func([]byte) bool

func (yield yielder) Write(p []byte) (int, error) {
	wanted := yield(p)
	if !wanted {
		return 0, io.ErrClosedPipe
	}
	return len(p), nil
}

// puller reads the pieces that next returns, and is done with each before it asks for another.
type puller struct {
	next func() ([]byte, bool)
	rest []byte
}

func (r *puller) Read(p []byte) (int, error) {
	if len(r.rest) == 0 {
		piece, ok := r.next()
		if !ok {
			return 0, io.EOF
		}
		r.rest = piece
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
