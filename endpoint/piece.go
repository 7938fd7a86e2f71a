package endpoint

import (
	"cmp"
	"errors"

	"github.com/wv/wv/cm"
)

// piece is one Op of a transfer. A batch has several, and so has a Read or Write that is too
// long for the transport. They go out in chains, of which only the last piece is told its
// result. A failure ends the connection, so the very last one's is that of the whole.
type piece struct {
	op       cm.Op
	transfer *transfer
	index    int
	staging  *staging // nil until a transport needs one; kept when a batch is used again
}

func divisible(op *cm.Op) bool { return op.Kind == cm.OpWrite || op.Kind == cm.OpRead }

// appendPieces adds op, in pieces of at most size bytes if it can be divided.
func appendPieces(pieces []piece, op *cm.Op, size int) []piece {
	for rest, remote := op.Buf, op.Remote; ; {
		n := len(rest)
		if divisible(op) {
			n = min(n, size)
		}
		if len(pieces) < cap(pieces) {
			pieces = pieces[:len(pieces)+1]
		} else {
			pieces = append(pieces, piece{})
		}
		p := &pieces[len(pieces)-1].op
		p.Kind, p.Buf, p.More, p.Remote = op.Kind, rest[:n], op.More, remote
		p.Operand, p.Compare, p.Info = op.Operand, op.Compare, op.Info
		if n == len(rest) {
			return pieces
		}
		rest, remote = rest[n:], remote.Slice(uint64(n), remote.Len)
	}
}

// postChain posts as many of the next pieces as the transport takes at once, and reports
// whether those were all. The transfer may then be complete already. The error matches
// cm.ErrDisconnected if the connection has ended, and otherwise nothing has changed.
func (t *transfer) postChain() (all bool, err error) {
	p := t.queue.ep.provider
	from := t.issued
	chain := t.pieces[from:min(len(t.pieces), from+t.chainLimit)]
	for i := 0; i < len(chain); i++ {
		if !p.stages && len(chain[i].op.More) < p.maxBuffers {
			continue
		}
		if err := chain[i].stage(p); err != nil {
			if i == 0 || p.limits.PostsAll { // There, nobody would post the rest.
				_ = unstage(chain[:i], 0) // which copies nothing
				return false, err
			}
			chain = chain[:i]
		}
	}
	last := len(chain) - 1
	for i := range last {
		chain[i].op.Next, chain[i].op.Done, chain[i].op.Continued = &chain[i+1].op, nil, true
	}
	tail := &chain[last]
	tail.op.Next, tail.op.Done, tail.transfer, tail.index = nil, tail, t, from+last

	begun := t.begun
	t.issued, t.begun = from+len(chain), true
	all = t.issued == len(t.pieces)
	tail.op.Continued = !all
	if err = t.queue.ep.id.Post(&chain[0].op); err == nil {
		return all, nil
	}
	t.issued, t.begun = from, begun
	_ = unstage(chain, 0) // which copies nothing
	if !errors.Is(err, cm.ErrLimit) {
		err = disconnected(err)
	}
	return false, err
}

// shrink makes the next chain need less room and registered memory, and reports whether it
// could. No earlier chain is under way.
func (t *transfer) shrink() bool {
	rest := t.pieces[t.issued:]
	if chain := min(t.chainLimit, len(rest)); chain > 1 {
		t.chainLimit = chain / 2
		return true
	}
	size := len(rest[0].op.Buf)
	if !divisible(&rest[0].op) || size <= max(t.queue.ep.provider.limits.MaxUnregistered, 1) {
		return false
	}
	var pieces []piece
	for i := range rest {
		pieces = appendPieces(pieces, &rest[i].op, size/2)
	}
	t.pieces, t.issued, t.retired = pieces, 0, 0
	return true
}

// Complete implements [cm.Completer].
func (p *piece) Complete(n int, err error) {
	t := p.transfer
	chain := t.pieces[t.retired : p.index+1]
	t.retired = p.index + 1
	filled := -1
	switch {
	case err != nil:
		filled = 0
	case p.op.Kind == cm.OpRecv:
		filled = n
		t.queue.noteInvalidation(p.op.Info)
		if t.info != nil {
			*t.info = p.op.Info
		}
	default:
		n = t.size
	}
	fault := unstage(chain, filled)
	for i := range chain { // An idle batch keeps none of the caller's memory alive.
		chain[i].op.Buf = nil
		clear(chain[i].op.More)
	}
	last, single := t.retired == len(t.pieces), !t.batch // A batch is its caller's again once it is complete.
	t.queue.completed(t, last, n, err, fault)
	if last && single {
		t.recycle()
	}
}

// unstage follows a chain that has filled that many bytes of each buffer, or with -1 all.
func unstage(chain []piece, filled int) (fault error) {
	for i := range chain {
		if chain[i].staging != nil {
			fault = cmp.Or(fault, chain[i].unstage(filled))
		}
	}
	return fault
}
