package rdmanet

import (
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/chunks"
)

// Read returns what has arrived, even if the connection has ended or the provider has
// closed since. After that it returns [io.EOF] if the peer called Close or CloseWrite. A stream
// that was cut gives an error that matches [io.ErrUnexpectedEOF], [syscall.ECONNRESET],
// [cm.ErrDisconnected] and the cause.
func (c *Conn) Read(b []byte) (int, error) {
	if len(b) == 0 && !c.closed.Load() {
		return 0, nil
	}
	ctx, err := c.reads.enter()
	if err != nil {
		return 0, c.opError("read", err)
	}
	defer c.reads.leave()
	n, err := c.inbox.Read(ctx, b)
	if err != nil {
		return 0, c.readError(err)
	}
	return n, nil
}

// WriteTo writes the rest of the stream to w, as [io.Copy] does. It needs no buffer of its own.
func (c *Conn) WriteTo(w io.Writer) (n int64, err error) {
	for err == nil {
		b, failure := c.next()
		if failure == io.EOF { //nolint:errorlint // it is never wrapped
			break
		}
		if failure != nil {
			return n, failure
		}
		var written int
		written, err = w.Write(b.Bytes())
		if n += int64(written); err == nil && written != len(b.Bytes()) {
			err = io.ErrShortWrite
		}
		b.Release()
	}
	return n, err
}

func (c *Conn) next() (*chunks.Chunk, error) {
	ctx, err := c.reads.enter()
	if err != nil {
		return nil, c.opError("read", err)
	}
	defer c.reads.leave()
	chunk, err := c.inbox.Next(ctx)
	if err != nil {
		return nil, c.readError(err)
	}
	return chunk, nil
}

func (c *Conn) readError(err error) error {
	switch {
	case c.closed.Load():
		err = net.ErrClosed
	case err == io.EOF: //nolint:errorlint // it is never wrapped
		return io.EOF
	case err != c.inbox.Err(): //nolint:errorlint // only this call has failed
	case c.isClosed():
		err = net.ErrClosed
	default:
		err = alsoMatching(fmt.Errorf("%w: %w", io.ErrUnexpectedEOF, err), syscall.ECONNRESET, cm.ErrDisconnected)
	}
	return c.opError("read", err)
}
