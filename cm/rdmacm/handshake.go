//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"
	"net"
	"net/netip"
	"slices"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/internal/hostport"
)

// call moves from one phase to another, and runs f without id.mu. The connection may
// end meanwhile.
func (id *id) call(from, to phase, f func() error) error {
	id.mu.Lock()
	if id.phase != from {
		defer id.mu.Unlock()
		return cmp.Or(id.endError(), cmerr.ErrOutOfOrder)
	}
	id.phase = to
	id.mu.Unlock()

	if err := f(); err != nil {
		return cmp.Or(id.transport.failed(), id.over(), err)
	}
	return nil
}

func (id *id) Bind(addr string) (local net.Addr, err error) {
	err = id.call(idle, idle, func() error {
		if id.kernel.exists() {
			return cmerr.ErrOutOfOrder
		}
		want, err := id.transport.localAddress(addr)
		if err != nil {
			return err
		}
		kernel, err := id.transport.bound(id.serial, want, bothFamilies)
		if err != nil {
			return err
		}
		id.mu.Lock()
		defer id.mu.Unlock()
		id.kernel, id.bound = kernel, netip.AddrPortFrom(want.Addr(), kernel.local().Port())
		local = netAddr(id.bound)
		return nil
	})
	return local, err
}

func (id *id) Resolve(addr string) (done bool, err error) {
	if _, _, err := hostport.Split(addr); err != nil {
		return false, err
	}
	return false, id.call(idle, resolving, func() error {
		id.mu.Lock()
		defer id.mu.Unlock()
		err := id.endError()
		if err == nil {
			id.startDialer(addr)
		}
		return err
	})
}

func (id *id) Connect(p cm.Params) error {
	return id.call(resolved, connecting, func() error {
		o, err := id.prepare(p.PrivateData)
		id.mu.Lock()
		defer id.mu.Unlock()
		err = cmp.Or(err, id.endError())
		if err == nil {
			id.dialer.offers <- o // which has room
		}
		return err
	})
}

func (id *id) Accept(p cm.Params) error {
	return id.call(requested, accepting, func() error {
		if err := id.checkMTU(); err != nil {
			return answerError(err)
		}
		o, err := id.prepare(p.PrivateData, qpInit, qpReceiving, qpSending)
		if err == nil {
			err = id.send(o, cmID.accept)
		}
		return answerError(err)
	})
}

// offer is a request or a reply.
type offer struct {
	qp    uint32
	reads readDepths
	data  []byte
}

// prepare makes the queue pair, and takes it through the states.
func (id *id) prepare(data []byte, states ...qpState) (o offer, err error) {
	if id.transport.iwarp {
		states = []qpState{qpInit} // the kernel makes the other moves
	}
	o.data, err = guard.Clone(data) // a fault in C would end the process
	if err != nil {
		return o, err
	}
	o.reads = id.reads // before an answer can change them
	o.qp, err = id.makeQP()
	if err == nil {
		err = id.move(states...)
	}
	return o, err
}

func (id *id) send(o offer, call func(cmID, offer) error) error {
	id.mu.Lock()
	err := id.endError()
	if err == nil {
		// An accept cannot be taken back. After a reject the kernel would go on repeating
		// the reply, and closing the id would wait a minute for that.
		id.awaiting, id.owesAnswer = id.transport.iwarp, false
	}
	if id.phase == accepting {
		o.data = id.mailbox.withKey(o.data)
	}
	id.mu.Unlock()
	if err != nil {
		return err
	}
	if err = call(id.kernel, o); err != nil {
		id.mu.Lock()
		defer id.mu.Unlock()
		id.answered() // no event will come
	}
	return err
}

func (id *id) Establish() error { return id.call(replied, replied, id.sendRTU) }

func (id *id) sendRTU() error {
	// Before the reply, even the first state would lack the peer's access rights.
	err := id.move(qpInit, qpReceiving, qpSending)
	if err == nil {
		err = id.kernel.establish()
	}
	if err != nil {
		return answerError(err)
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	if id.phase == replied {
		id.establish(nil)
	}
	return nil
}

func (id *id) Reject(data []byte) error {
	data, err := guard.Clone(data)
	if err != nil {
		return err
	}
	return id.decline(func() error { return id.reject(data) })
}

func (id *id) Refuse() error {
	return id.decline(func() error { return refuse(id.kernel, id.transport.iwarp) })
}

// decline ends a request with that answer, unless its client has given up.
func (id *id) decline(answer func() error) error {
	defer id.Disconnect(nil)
	return id.call(requested, requested, func() error {
		if due := id.takeAnswer(); !due {
			return cmerr.ErrGaveUp
		}
		return answerError(answer())
	})
}

// refuse gives the answer that a client turns into cm.ErrRefused.
func refuse(request cmID, iwarp bool) error {
	if iwarp {
		return request.reject([]byte(cmerr.RefusalData))
	}
	return request.rejectAsUnsupported([]byte(fullMark))
}

// reject gives a reject without data a reason that the kernel's own never has, so that a client
// does not take its request to the host's next address.
func (id *id) reject(data []byte) error {
	if !id.transport.iwarp && blank(data) {
		return id.kernel.rejectAsUnsupported(nil)
	}
	return id.kernel.reject(data)
}

// blank reports whether private data is no more than padding.
func blank(data []byte) bool { return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) }
