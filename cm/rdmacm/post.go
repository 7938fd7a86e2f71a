//go:build rdma && linux && cgo

package rdmacm

// This file takes transfers from the caller to the device. transfer.go brings them back.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/guard"
)

func (id *id) Post(op *cm.Op) error {
	if op.Next == nil {
		return id.post(op, make([]transfer, 0, 1))
	}
	return id.post(op, make([]transfer, 0, maxChain))
}

// post backs the whole chain before it takes id.mu, since that may register memory.
func (id *id) post(op *cm.Op, chain []transfer) error {
	var fault error
	for ; op != nil; op = op.Next {
		chain = append(chain, transfer{op: op, work: work{kind: op.Kind, remote: op.Remote}})
		x := &chain[len(chain)-1]
		if op.Kind == cm.OpFlush {
			x.role = asFence
		}
		if err := id.transport.back(x); err != nil {
			releaseBackings(chain)
			return cmp.Or(id.over(), id.transport.failed(), asLimit(err))
		}
		fault = cmp.Or(fault, x.copyIn())
	}
	err := id.enqueue(chain, fault)
	if err != nil {
		releaseBackings(chain)
	}
	return err
}

func releaseBackings(chain []transfer) {
	for i := range chain {
		chain[i].releaseBacking()
	}
}

func (id *id) enqueue(chain []transfer, fault error) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	if fault != nil {
		id.end(fault) // or later transfers would take effect without this one
	}
	q := &id.sends
	if chain[0].kind == cm.OpRecv {
		q = &id.recvs
	}
	if err := id.admit(chain, q); err != nil {
		return err
	}
	for i := range chain {
		q.Push(chain[i])
	}
	id.advance()
	return nil
}

func (id *id) admit(chain []transfer, q *workQueue) error {
	reads := func(x transfer) bool { return x.op.Kind == cm.OpRead || x.op.Kind == cm.OpFlush || x.kind.IsAtomic() }
	switch {
	case id.phase >= ending:
		return id.endError()
	case q == &id.sends && id.phase != connected, q == &id.recvs && id.attached != nil:
		return asLimit(cmerr.ErrOutOfOrder)
	case q.Len()+len(chain) > id.transport.limits.QueueDepth:
		id.delivery.overflowed = id.delivery.overflowed || q == &id.recvs
		return errQueueFull
	case q == &id.sends && id.reads.out == 0 && slices.ContainsFunc(chain, reads):
		return fmt.Errorf("%w: the peer accepts no Reads", cm.ErrLimit)
	}
	return nil
}

// live reports whether the device may be given more. It needs id.mu, as do the methods below.
func (id *id) live() bool { return !id.halted && id.phase < ending }

// nextTag names the oldest transfer that the device has not been given.
func (id *id) nextTag(q *workQueue, bit tag) tag {
	return tag(id.serial)<<serialShift | bit | tag(q.first+uint64(q.posted))&numberMask
}

func (q *workQueue) notePosted() {
	q.countBusy(q.At(q.posted), 1)
	q.posted++
}

func (id *id) feedRecvs() {
	for q := &id.recvs; q.waiting() && id.live(); q.notePosted() {
		id.checkPost(id.qp.postRecv(id.nextTag(q, recvBit), q.At(q.posted), id.transport.listsEmptyBuffer))
	}
}

// feedSends gives the device what fits, with one post for up to maxChain transfers. The last
// of a post is signalled, since nothing else may follow that would tell of the room.
func (id *id) feedSends(q *workQueue, depth int, bit tag) {
	for q.waiting() && q.busy < depth && id.live() {
		n := min(q.Len()-q.posted, depth-q.busy, maxChain)
		id.requests = slices.Grow(id.requests[:0], n)
		chain := id.requests[:n]
		for i := range chain {
			x := q.At(q.posted)
			if id.transport.readsNeedPacing && id.awaitsReads(x) {
				chain = chain[:i]
				break
			}
			if err := id.describe(&chain[i], x, id.nextTag(q, bit)); err != nil {
				id.fail(x, err)
				chain = chain[:i]
				break
			}
			q.notePosted()
		}
		if len(chain) == 0 {
			return
		}
		chain[len(chain)-1].signal()
		q.At(q.posted - 1).unsignalled = false
		id.checkPost(id.postSend(chain))
	}
}

func (id *id) postSend(chain []request) error {
	if len(chain) == 2 && id.transport.fusesPairs {
		if err := id.qp.postSend(chain[:1]); err != nil {
			return err
		}
		chain = chain[1:]
	}
	return id.qp.postSend(chain)
}

func (id *id) checkPost(err error) {
	switch {
	case err == nil:
	case id.transport.postFailsOnClose:
		id.halt(nil)
	default:
		id.halt(err)
	}
}

// describe makes the request for a transfer that is about to be posted.
func (id *id) describe(r *request, x *transfer, t tag) error {
	x.behind = id.sends.first + uint64(id.sends.posted)
	switch x.role {
	case asBind:
		r.bindWindow(t, x.window)
		return nil
	case asFence:
		x.work = id.mailbox.fence()
	case asReceipt:
		x.work = id.mailbox.writeReceipt(id.delivery.received)
	}
	r.reset(t, x.kind, x.remote)
	// The library's own copy of inline data would end the process on a fault.
	if x.inline {
		if err := guard.Gather(r.inline(x.n), x.op); err != nil {
			if x.buf == nil {
				return err
			}
			x.inline = false // the device still has the pages that were pinned
			r.reset(t, x.kind, x.remote)
		}
	}
	switch {
	case x.inline:
	case x.gathered:
		for i := range 1 + len(x.op.More) {
			if b := bufferOf(x.op, i); len(b.Buf) > 0 {
				r.add(b.Buf, b.Memory.(*registration).key)
			}
		}
	case len(x.buf) > 0 || id.transport.listsEmptyBuffer:
		r.add(x.buf, x.key)
	}
	if id.transport.iwarp && x.n == 0 && len(x.buf) == 0 && x.kind != cm.OpSend {
		r.useEmptyKeys()
	}
	if x.op != nil {
		id.describeVerb(r, x)
	}
	x.unsignalled = !id.needsSignal(x)
	if !x.unsignalled {
		r.signal()
	}
	return nil
}

// needsSignal reports whether a transfer needs a completion of its own. One that fails always
// has one. A Read's is counted, and confirms what came before it.
func (id *id) needsSignal(x *transfer) bool {
	leastLent := id.transport.leastLent
	return x.reports() || x.kind.Fills() || leastLent > 0 && x.n >= leastLent
}
