package rdmanet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/netbuf"
)

var errWriteClosed = fmt.Errorf("%w: CloseWrite has been called", syscall.EPIPE)

// Write returns when the transport has sent b, which then reaches the peer even if the Conn and
// its provider are closed at once. It blocks while the peer has too much unread, which is never
// less than 64 KiB. Concurrent Writes do not interleave.
//
// After a timeout the stream carries on behind the first n bytes. The last of those may still be
// queued, and Close says whether they have gone. If the connection has ended, the error
// matches [syscall.EPIPE], and also [syscall.ECONNRESET] unless the peer had ended its stream.
func (c *Conn) Write(b []byte) (int, error) {
	ctx, err := c.writes.enter()
	if err != nil {
		return 0, c.writeError("write", err)
	}
	defer c.writes.leave()
	c.single[0], c.buffers = b, c.single[:]
	n, err := c.write(ctx, &c.buffers)
	c.single[0] = nil
	return int(n), err
}

// write needs the turn.
func (c *Conn) write(ctx context.Context, buffers *net.Buffers) (n int64, err error) {
	if c.queued != nil {
		if err := await(ctx, c.queued); err != nil {
			return 0, c.writeError("write", err)
		}
	}
	netbuf.Consume(buffers, 0)
	n, c.queued, err = c.protocol.write(ctx, buffers)
	return n, c.writeError("write", err)
}

func (c *Conn) writeError(op string, err error) error {
	switch {
	case err == nil:
	case c.isClosed():
		err = net.ErrClosed
	case !errors.Is(err, cm.ErrDisconnected):
	case c.inbox.Err() == io.EOF: //nolint:errorlint // it is never wrapped
		err = alsoMatching(err, syscall.EPIPE)
	default:
		err = alsoMatching(err, syscall.EPIPE, syscall.ECONNRESET)
	}
	return c.opError(op, err)
}

// ReadFrom writes all that r gives, as [io.Copy] does. If r is a [*net.Buffers], its slices go out
// as one Write and are consumed. Prefer that to their WriteTo, which gathers only for package net's
// own connections.
func (c *Conn) ReadFrom(r io.Reader) (int64, error) {
	buffers, ok := r.(*net.Buffers)
	if !ok {
		return c.copyFrom(r)
	}
	ctx, err := c.writes.enter()
	if err != nil {
		return 0, c.writeError("write", err)
	}
	defer c.writes.leave()
	return c.write(ctx, buffers)
}

// These are what a reader fills. The large one is used only while it keeps up, since a Read may block
// for long.
type (
	smallCopy [32 << 10]byte
	largeCopy [maxSend]byte
)

var (
	smallCopies = sync.Pool{New: func() any { return new(smallCopy) }}
	largeCopies = sync.Pool{New: func() any { return new(largeCopy) }}
)

func (c *Conn) copyFrom(r io.Reader) (total int64, err error) {
	for n := 0; err == nil; total += int64(n) {
		if n < len(smallCopy{}) {
			b := smallCopies.Get().(*smallCopy)
			n, err = c.copyOnce(r, b[:])
			smallCopies.Put(b)
		} else {
			b := largeCopies.Get().(*largeCopy)
			n, err = c.copyOnce(r, b[:])
			largeCopies.Put(b)
		}
	}
	if err == io.EOF { //nolint:errorlint // Read returns it bare
		err = nil
	}
	return total, err
}

func (c *Conn) copyOnce(r io.Reader, b []byte) (int, error) {
	n, readErr := r.Read(b)
	if n == 0 {
		return 0, readErr
	}
	n, err := c.Write(b[:n])
	return n, cmp.Or(err, readErr)
}
