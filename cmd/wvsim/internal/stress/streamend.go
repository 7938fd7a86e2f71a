package stress

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint/rdmanet"
)

// streamEnding is what an end does when it has written.
type streamEnding uint8

const (
	halfClose      streamEnding = iota // and Close once it has read all
	fullClose                          // under its own Read
	closeMidway                        // which comes under its own Write too
	closeAndLeave                      // the provider is closed straight after
	leaveUnclosed                      // the provider alone is closed, which cuts the stream
	closeAtTimeout                     // as soon as a Write has timed out
)

// streamEnd is one end of an rdmanet connection: a writer and a reader.
type streamEnd struct {
	round   *streamRound
	host    *host
	peer    *streamEnd
	name    string
	rng     *rand.Rand // the dialer's, and then the writer's
	first   int        // where in the noise its stream starts
	size    int
	ending  streamEnding
	conn    *rdmanet.Conn
	started chan struct{} // closed when conn is set

	written, read     int
	writeErr, readErr error
	cut               bool  // it has left without ending its stream
	endErr, closeErr  error // of the call that ended the stream, and of Close
}

func (r *streamRound) newEnd(h *host, side string, i int) *streamEnd {
	rng := rand.New(rand.NewPCG(r.rng.Uint64(), 0))
	rare := pick(rng, closeAtTimeout, closeAndLeave, leaveUnclosed)
	return &streamEnd{
		round: r, host: h, name: fmt.Sprint(side, " stream ", i), rng: rng, started: make(chan struct{}),
		first:  rng.IntN(maxSize),
		size:   rng.IntN(pick(rng, 1, 100, 10<<10, 100<<10, pick(rng, 1<<20, 1<<20, 8<<20))), // the most fills a socket
		ending: pick(rng, halfClose, halfClose, halfClose, halfClose, fullClose, fullClose, closeMidway, rare),
	}
}

func (e *streamEnd) fail(format string, args ...any) {
	e.round.Failf("%s: %w", e.name, fmt.Errorf(format, args...))
}

// bytesAt returns the stream's bytes from that offset on: at least one, and at most n.
func (e *streamEnd) bytesAt(offset, n int) []byte {
	at := (e.first + offset) % maxSize
	return noise()[at:min(at+n, maxSize)]
}

func (e *streamEnd) start(conn net.Conn) {
	e.conn = conn.(*rdmanet.Conn)
	close(e.started)
	e.round.running.Go(e.live)
}

func (e *streamEnd) live() {
	closeConn := sync.OnceFunc(func() { e.closeErr = e.conn.Close() })
	defer context.AfterFunc(e.round.ctx, closeConn)()
	var others sync.WaitGroup
	readerRNG := rand.New(rand.NewPCG(e.rng.Uint64(), 0))
	others.Go(func() { e.readAll(readerRNG) })
	if e.ending == closeMidway {
		e.round.counts.Disruptions.Add(1)
		delay := briefly(e.rng)
		others.Go(func() {
			time.Sleep(delay)
			closeConn()
		})
	}
	e.writeAll()
	switch e.ending {
	case halfClose:
		e.endErr = e.conn.CloseWrite()
	case leaveUnclosed:
		e.cut = !e.round.faulty // where the round's end may have called Close
		e.leave()
	case closeAndLeave:
		closeConn()
		e.leave()
	default:
		closeConn()
	}
	others.Wait()
	closeConn()
	if e.ending != halfClose || e.endErr != nil {
		e.endErr = e.closeErr
	}
}

// leave leaves the result of the provider's Close to the round, which calls that again.
func (e *streamEnd) leave() {
	e.round.counts.Disruptions.Add(1)
	e.round.cuts.stop()
	e.host.closedEarly.Store(true)
	_ = e.host.Close()
}

// awaitLingering releases a connection that its Close has left to the provider.
func (e *streamEnd) awaitLingering() {
	if errors.Is(e.closeErr, cm.ErrUndelivered) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = e.host.Shutdown(ctx)
	}
}

func briefly(rng *rand.Rand) time.Duration { return time.Duration(rng.IntN(2000)) * time.Microsecond }

// deadline is mostly none.
func deadline(rng *rand.Rand) time.Time {
	return pick(rng, time.Time{}, time.Time{}, time.Now().Add(briefly(rng)))
}

// pieceSize keeps the calls for a stream of that size to a few hundred.
func pieceSize(rng *rand.Rand, stream int) int {
	return 1 + stream/200 + rng.IntN(pick(rng, 8, 1<<10, 64<<10, 300<<10))
}

// writeAll goes on after a timeout, behind the bytes that were counted.
func (e *streamEnd) writeAll() {
	for e.written < e.size && e.writeErr == nil {
		piece := bytes.Clone(e.bytesAt(e.written, min(e.size-e.written, pieceSize(e.rng, e.size))))
		_ = e.conn.SetWriteDeadline(deadline(e.rng)) // if it fails, so does the Write
		n, err := e.write(piece)
		poison(piece)
		e.written += n
		e.round.counts.Requests.Add(1)
		if err == nil && n != len(piece) {
			e.fail("a Write of %d bytes succeeded with %d", len(piece), n)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) || e.ending == closeAtTimeout {
			e.writeErr = err
		}
	}
}

func (e *streamEnd) write(piece []byte) (int, error) {
	cut := e.rng.IntN(len(piece))
	source := pick[io.Reader](e.rng, nil, nil, nil,
		&net.Buffers{piece[:cut], nil, piece[cut:]},
		io.LimitReader(bytes.NewReader(piece), int64(len(piece))),
		io.MultiReader(bytes.NewReader(piece)))
	if source == nil {
		return e.conn.Write(piece)
	}
	n, err := e.conn.ReadFrom(source)
	return int(n), err
}

// readAll starts late or pauses now and then, so that the writer is pushed back.
func (e *streamEnd) readAll(rng *rand.Rand) {
	buf := make([]byte, pieceSize(rng, e.peer.size))
	for e.readErr == nil {
		if rng.IntN(30) == 0 || e.read == 0 && rng.IntN(3) == 0 {
			time.Sleep(briefly(rng))
		}
		_ = e.conn.SetReadDeadline(deadline(rng)) // it fails when no Read can block
		var n int
		var err error
		if rng.IntN(20) > 0 {
			n, err = e.conn.Read(buf)
			_, _ = (*streamChecker)(e).Write(buf[:n])
		} else if _, err = e.conn.WriteTo((*streamChecker)(e)); err == nil {
			err = io.EOF
		}
		e.round.counts.Requests.Add(1)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			e.readErr = err
		}
	}
}

// streamChecker takes what its end has read.
type streamChecker streamEnd

func (c *streamChecker) Write(b []byte) (int, error) {
	e := (*streamEnd)(c)
	for rest := b; len(rest) > 0; {
		want := e.peer.bytesAt(e.read, len(rest))
		if !bytes.HasPrefix(rest, want) {
			e.fail("wrong data in a stream, after %d bytes", e.read)
		}
		e.read, rest = e.read+len(want), rest[len(want):]
	}
	e.round.counts.Bytes.Add(int64(len(b)))
	return len(b), nil
}
