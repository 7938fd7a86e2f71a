package endpoint

import (
	"errors"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
)

// A Read or Write that is too long for the transport goes in pieces. The transfer itself
// is the last, and the others have no request. Pieces complete in order and a failure ends
// the connection, so the last one's result is that of the whole.

// maxCopiedPiece bounds the memory that stands in for a Read's or Write's buffer.
const maxCopiedPiece = 1 << 20

func (t *transfer) divisible() bool { return t.op.Kind == cm.OpWrite || t.op.Kind == cm.OpRead }

func (t *transfer) nextPiece() *transfer {
	if len(t.op.Buf) <= t.pieceSize {
		return t
	}
	piece := &transfer{ep: t.ep, op: t.op, inner: true}
	piece.op.Buf, piece.op.Done = t.op.Buf[:t.pieceSize], piece
	return piece
}

// pass takes the n bytes of a piece off the front of the transfer.
func (t *transfer) pass(n int) {
	t.op.Buf, t.op.Remote = t.op.Buf[n:], t.op.Remote.Slice(uint64(n), t.op.Remote.Len)
	t.moved += n
}

// post hands a piece to the transport. Its error matches cm.ErrDisconnected if the
// connection has ended, and otherwise nothing has changed.
func (t *transfer) post() error {
	if err := t.stage(); err != nil {
		return err
	}
	err := t.ep.id.Post(&t.op)
	if err == nil {
		return nil
	}
	_ = t.unstage(0) // copies nothing
	if errors.Is(err, cm.ErrLimit) {
		return err
	}
	return disconnected(err)
}

// stage finds or makes the registration that the transport needs, if any.
func (t *transfer) stage() (err error) {
	p := t.ep.provider
	switch {
	case p.limits.MaxUnregistered == p.limits.MaxMessage || len(t.op.Buf) == 0:
	case len(t.op.Buf) <= p.limits.MaxUnregistered:
		t.memory = p.memory.Find(t.op.Buf)
	default:
		t.memory, err = p.memory.Acquire(t.op.Buf)
		if err != nil && (!t.divisible() || len(t.op.Buf) <= maxCopiedPiece) {
			err = t.stageCopy()
		}
	}
	if t.memory != nil {
		t.op.Memory = t.memory.Registration
	}
	return err
}

// stageCopy is for a buffer that the device cannot register, such as some mapped files.
func (t *transfer) stageCopy() (err error) {
	pool := t.ep.provider.memory
	if err := pool.Check(int64(len(t.op.Buf))); err != nil {
		return err
	}
	standIn := make([]byte, len(t.op.Buf))
	if !t.fills() {
		if _, err := guard.Copy(standIn, t.op.Buf); err != nil {
			return err
		}
	}
	t.memory, err = pool.Acquire(standIn)
	if err == nil {
		t.original, t.op.Buf = t.op.Buf, standIn
	}
	return err
}

func (t *transfer) fills() bool { return t.op.Kind == cm.OpRecv || t.op.Kind == cm.OpRead }

// unstage undoes stage, after the transport has moved n bytes.
func (t *transfer) unstage(n int) (err error) {
	if t.memory != nil {
		_ = t.memory.Release() // a failure here does not change what was moved
		t.memory, t.op.Memory = nil, nil
	}
	if t.original != nil {
		if t.fills() {
			_, err = guard.Copy(t.original, t.op.Buf[:n])
		}
		t.original, t.op.Buf = nil, t.original
	}
	return err
}
