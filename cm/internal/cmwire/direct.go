package cmwire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/internal/guard"
)

// A direct transfer shares the device's queue with the wire's messages. So it goes in pieces, of which the device has
// only a few at a time: that is all that a message waits behind, and that a recall waits for. Each piece is registered
// only while it moves, so a peer can make this side lock no more memory than that.
const pieceSize, maxPieces = 2 << 20, 2

var errCut = fmt.Errorf("%w: its device did not answer in time when a direct transfer was called off", cm.ErrUnreachable)

// directWire is a wire that is also a [link.Device].
type directWire struct {
	*wire
	pieces chan struct{} // has a value for each piece that is under way
}

// pinned is a registration of a real device, which has checked the pages.
type pinned interface {
	// ReadOnly reports whether the device cannot write to them.
	ReadOnly() bool
	// CloseIdle is a quicker Close, for when no peer is writing to them.
	CloseIdle() error
}

// register fails for bad memory, and for memory that is to be filled and cannot be. In a transfer that would fail
// the wire, whereas frames report it on the one connection.
func (w directWire) register(b []byte, access cm.Access, filled bool) (cm.Registration, error) {
	memory, err := w.over.Register(b, access)
	if err != nil {
		return nil, err
	}
	switch p, checked := memory.(pinned); {
	case !checked:
		err = probe(b, filled)
	case filled && p.ReadOnly():
		err = cm.ErrBadMemory
	}
	if err != nil {
		return nil, errors.Join(err, memory.Close())
	}
	return memory, nil
}

// exposure is a registration, and a window on it if the device has those.
type exposure struct {
	wire   directWire
	memory cm.Registration
	window cm.Window
}

// Expose prefers a window, whose key works on no other connection of the device.
func (w directWire) Expose(b []byte, access cm.Access) (link.Exposure, error) {
	filled := access == cm.RemoteWrite
	if !w.limits.Grants {
		memory, err := w.register(b, access, filled)
		return exposure{wire: w, memory: memory}, err
	}
	memory, err := w.register(b, cm.Local, filled)
	if err != nil {
		return nil, err
	}
	window, err := w.id.Grant(memory, b, access)
	if err != nil {
		return nil, errors.Join(err, memory.Close())
	}
	return exposure{w, memory, window}, nil
}

func (e exposure) Remote() cm.Remote {
	if e.window != nil {
		return e.window.Remote()
	}
	return e.memory.Remote()
}

func (e exposure) Close() {
	if p, ok := e.memory.(pinned); ok {
		e.end(p.CloseIdle)
	} else {
		e.end(e.memory.Close)
	}
}

// end cuts the wire if the key may still work.
func (e exposure) end(closeMemory func() error) {
	var err error
	if e.window != nil {
		err = e.window.Close()
	}
	if err = errors.Join(err, closeMemory()); err != nil {
		e.wire.cut(err)
	}
}

// Withdraw allows for siw, which finishes answering a Read after the registration has ended, and lends the pages to TCP.
// A flush goes out behind that answer.
func (e exposure) Withdraw(patience time.Duration) {
	e.end(e.memory.Close)
	if e.window != nil || !e.wire.limits.CompletesEarly {
		return
	}
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if err := e.wire.transfer(ended, &cm.Op{Kind: cm.OpFlush}, patience); err != nil {
		e.wire.Cut()
	}
}

func (w directWire) Move(ctx context.Context, kind cm.OpKind, b []byte, remote cm.Remote, patience time.Duration) error {
	moving, ctx := errgroup.WithContext(ctx)
	size := min(pieceSize, w.limits.MaxMessage)
	for low := 0; low < len(b); low += size {
		select {
		case w.pieces <- struct{}{}:
		case <-ctx.Done():
			return cmp.Or(moving.Wait(), ctx.Err())
		}
		high := min(low+size, len(b))
		op := &cm.Op{Kind: kind, Buf: b[low:high], Remote: remote.Slice(uint64(low), uint64(high))}
		if high == len(b) { // Most transfers are one piece, which needs no further goroutine.
			err := w.movePiece(ctx, op, patience)
			return cmp.Or(moving.Wait(), err)
		}
		moving.Go(func() error { return w.movePiece(ctx, op, patience) })
	}
	return nil
}

// movePiece takes its value out of w.pieces in the end.
func (w directWire) movePiece(ctx context.Context, op *cm.Op, patience time.Duration) error {
	defer func() { <-w.pieces }()
	memory, err := w.register(op.Buf, cm.Local, op.Kind.Fills())
	if err != nil {
		return err
	}
	op.Memory, err = memory, ctx.Err()
	if err == nil {
		err = w.transfer(ctx, op, patience)
	}
	return errors.Join(err, memory.Close())
}

// result takes that of one transfer.
type result chan error

func (r result) Complete(_ int, err error) { r <- err }

// transfer posts op and returns its result. A device cannot give up one transfer, so if op is
// still pending for so long after ctx has ended, the wire is cut.
func (w directWire) transfer(ctx context.Context, op *cm.Op, patience time.Duration) error {
	done := make(result, 1)
	op.Done = done
	if err := w.id.Post(op); err != nil {
		return err
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		w.Cut()
		return <-done
	}
}

func (w directWire) Cut() { w.cut(errCut) }

func (w directWire) cut(cause error) {
	w.fail(cause)
	w.id.Disconnect(cause)
}

// probe fails if a page of b cannot be read, or written if that is asked.
func probe(b []byte, writes bool) error {
	const smallestPage = 4096
	return guard.Do(func() {
		for i := 0; i < len(b); i += smallestPage {
			touch(&b[i], writes)
		}
		touch(&b[len(b)-1], writes)
	})
}

// touch leaves the byte as it is, and the transfer is about to overwrite any that it writes. Other transfers may be
// using the same memory, as they may on any device.
//
//go:norace
//go:noinline
func touch(b *byte, writes bool) byte {
	old := *b
	if writes {
		store(b, old)
	}
	return old
}

// store is a call of its own so that the compiler keeps it.
//
//go:norace
//go:noinline
func store(b *byte, v byte) { *b = v }
