package auto

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/internal/fifo"
)

// A TLS 1.3 record has up to maxRecord bytes of data. To those crypto/tls adds a header, a byte for their type, and a
// tag of 16 bytes. See RFC 8446, section 5.2.
const (
	maxRecord      = 16 << 10
	recordHeader   = 5
	recordOverhead = recordHeader + 1 + 16
)

// tlsWire is a [link.Wire] that carries its frames in TLS records on another wire. crypto/tls only turns bytes
// into other bytes here, and never waits. So waiters poll as they do without it, and a crowd's frames share one record and
// one system call.
//
// It offers none of the other wire's further abilities, since those would bypass TLS.
type tlsWire struct {
	session *session
	records *wireRecords

	clear    []byte // frames that are committed, and not yet in a record
	sealed   uint64 // the position of the first of those
	marks    fifo.Queue[mark]
	left     uint64
	writeErr error

	input
	undeciphered bool // TLS or the other wire may hold bytes that have arrived
	moved        int  // bytes since the last Tend
}

// mark is the end of a record that has not left yet, as a position on the other wire and on this one.
type mark struct{ records, frames uint64 }

// wireRecords is a wire as crypto/tls reads and writes it.
type wireRecords struct {
	wire     link.Wire
	arrived  []byte // what Read has yet to give of the wire's input
	position uint64 // after the last byte that was written
}

// errWouldBlock is a temporary [net.Error], after which crypto/tls goes on where it has stopped.
var errWouldBlock error = wouldBlock{}

type wouldBlock struct{}

func (wouldBlock) Error() string   { return "no more has arrived" }
func (wouldBlock) Timeout() bool   { return true }
func (wouldBlock) Temporary() bool { return true }

func (r *wireRecords) Read(b []byte) (int, error) {
	if len(r.arrived) == 0 {
		return 0, errWouldBlock
	}
	n := copy(b, r.arrived)
	r.arrived = r.arrived[n:]
	r.wire.Consume(n)
	return n, nil
}

// Write fails for good if there is no room, so the writer of frames looks first.
func (r *wireRecords) Write(b []byte) (int, error) {
	room := r.wire.Room(len(b))
	if room == nil {
		return 0, errors.New("the wire has no room for a TLS record")
	}
	r.wire.Commit(copy(room, b))
	r.position += uint64(len(b))
	return len(b), nil
}

// newTLSWire takes a session whose handshake is done, and the frames that have been read from it already.
func newTLSWire(s *session, records *wireRecords, rest []byte) *tlsWire {
	s.under.ReadWriter = records
	return &tlsWire{session: s, records: records, input: input{in: rest, end: len(rest)}, undeciphered: true}
}

// Traits asks for no CRC, since each record is authenticated before any of it is given to the link.
func (w *tlsWire) Traits() link.Traits {
	t := w.records.wire.Traits()
	return link.Traits{
		Local: t.Local, Remote: t.Remote, MaxPayload: link.MaxPayload,
		Costly: t.Costly, Prompt: t.Prompt, Resets: t.Resets, Stream: true, CloseWrite: t.CloseWrite,
	}
}

func (w *tlsWire) Room(n int) []byte {
	if len(w.clear) >= maxRecord {
		w.seal()
	}
	at := len(w.clear)
	if at >= maxRecord {
		return nil
	}
	w.clear = slices.Grow(w.clear, n)
	return w.clear[at : at+n]
}

func (w *tlsWire) Commit(size int) { w.clear = w.clear[:len(w.clear)+size] }

// seal puts the frames in records, for as long as the other wire has room.
func (w *tlsWire) seal() {
	rest := w.clear
	for len(rest) > 0 && w.writeErr == nil {
		n := min(len(rest), maxRecord)
		if room := w.records.wire.Room(n + recordOverhead); room == nil {
			break
		}
		if _, err := w.session.Write(rest[:n]); err != nil {
			w.writeErr = err
			break
		}
		rest, w.sealed, w.moved = rest[n:], w.sealed+uint64(n), w.moved+n
		w.marks.Push(mark{w.records.position, w.sealed})
	}
	if len(rest) < len(w.clear) {
		w.clear = w.clear[:copy(w.clear, rest)]
	}
}

func (w *tlsWire) Flush(mu *sync.Mutex) uint64 {
	w.seal()
	return w.advance(w.records.wire.Flush(mu))
}

// advance takes a position of the other wire, and returns that of the frames in the whole records before it.
func (w *tlsWire) advance(records uint64) uint64 {
	for w.marks.Len() > 0 && w.marks.At(0).records <= records {
		w.left = w.marks.Pop().frames
	}
	return w.left
}

func (w *tlsWire) Input(need int, mu *sync.Mutex) ([]byte, error) {
	for len(w.unread()) < need {
		var ended error
		looks := !w.undeciphered
		if looks {
			w.records.arrived, ended = w.records.wire.Input(1, mu)
		}
		if looks && len(w.records.arrived) == 0 {
			w.drained = true
			return nil, cmp.Or(ended, w.writeErr)
		}
		if err := w.decipher(need); err != nil && len(w.unread()) < need {
			return nil, fmt.Errorf("%w: %w", link.BadInput("TLS record"), err)
		}
	}
	return w.unread(), nil
}

// decipher adds what has arrived to the input, as far as that has room. After an error, each later call returns it again.
func (w *tlsWire) decipher(need int) (err error) {
	room, n := w.inputRoom(need), 0
	for more := 0; n < len(room) && err == nil; n += more {
		more, err = w.session.Read(room[n:])
	}
	w.filled(n, len(room), need)
	w.moved += n
	w.undeciphered = err != errWouldBlock //nolint:errorlint // crypto/tls returns it as it is
	if !w.undeciphered {
		return nil
	}
	return err
}

func (w *tlsWire) Watch(ctx context.Context, ready func()) { w.records.wire.Watch(ctx, ready) }

func (w *tlsWire) Disarm() { w.records.wire.Disarm() }

func (w *tlsWire) Arm() (pending bool) {
	return w.records.wire.Arm() || w.undeciphered || w.mayHaveRest()
}

// Unconfirmed counts the whole of a record of which the peer's host lacks a part, since that is of no use to it.
func (w *tlsWire) Unconfirmed() int {
	n := w.records.wire.Unconfirmed()
	if n > 0 {
		n += maxRecord
	}
	return n
}

func (w *tlsWire) Tend() (again bool, err error) {
	idle := w.moved < minInput
	if idle {
		w.trim()
		w.marks.Trim()
	}
	if idle && len(w.clear) == 0 {
		w.clear = nil
	}
	if len(w.records.arrived) == 0 {
		w.records.arrived = nil // which would keep the other wire's buffer
	}
	w.moved = 0
	again, err = w.records.wire.Tend()
	return again || !idle, err
}

// Close sends no alert. The link's own frames say where it ends, so a wire that is cut short is never taken for that.
func (w *tlsWire) Close() (link.Reach, error) {
	reach, err := w.records.wire.Close()
	return link.Reach{Most: w.advance(reach.Most)}, err
}
