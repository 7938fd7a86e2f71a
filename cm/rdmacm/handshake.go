//go:build rdma && linux && cgo

package rdmacm

import (
	"cmp"
	"context"
	"net"
	"net/netip"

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
		want, err := id.transport.lookUp(context.Background(), addr)
		if err != nil {
			return err
		}
		kernel, err := id.transport.bound(id.serial, want)
		if err != nil {
			return err
		}
		local = netAddr(kernel.local())
		id.mu.Lock()
		defer id.mu.Unlock()
		id.kernel, id.bound = kernel, true
		return nil
	})
	return local, err
}

func (id *id) Resolve(addr string) (done bool, err error) {
	host, _, err := hostport.Split(addr)
	if err != nil {
		return false, err
	}
	return false, id.call(idle, resolving, func() error {
		if !isName(host) {
			return id.resolve(context.Background(), addr)
		}
		id.mu.Lock()
		defer id.mu.Unlock()
		if err := id.endError(); err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(context.Background())
		id.stopLookUp = cancel
		id.transport.lookUps.Go(func() {
			defer cancel()
			if err := id.resolve(ctx, addr); err != nil {
				id.abort(err)
			}
		})
		return nil
	})
}

// resolve may run after Resolve has returned, so it holds id.device to keep the
// kernel id alive.
func (id *id) resolve(ctx context.Context, addr string) error {
	t := id.transport
	remote, err := t.lookUp(ctx, addr)
	if err != nil {
		return err
	}
	if remote.Addr().IsUnspecified() { // as for TCP, it means this machine
		remote = netip.AddrPortFrom(t.Addrs[0], remote.Port())
	}
	id.device.Lock()
	defer id.device.Unlock()
	if err := id.over(); err != nil {
		return err
	}
	source := netip.AddrPortFrom(t.source(remote.Addr()), 0)
	if !id.kernel.exists() {
		kernel, err := t.outgoing(id.serial, source)
		if err != nil {
			return err
		}
		id.mu.Lock()
		id.kernel = kernel
		id.mu.Unlock()
	}
	if err := id.kernel.resolveAddr(source, remote); err != nil {
		return t.noRoute(err)
	}
	return nil
}

// outgoing returns a kernel id for resolveAddr, whose choice of port won't do for siw.
func (t *transport) outgoing(s serial, source netip.AddrPort) (cmID, error) {
	if t.siw() {
		return t.bound(s, source)
	}
	return t.newKernelID(s)
}

func (id *id) Connect(p cm.Params) error {
	return id.call(resolved, connecting, func() error {
		if err := id.offer(cmID.connect, p.PrivateData); err != nil {
			return connectError(err)
		}
		return nil
	})
}

func (id *id) Accept(p cm.Params) error {
	return id.call(requested, accepting, func() error {
		if err := id.checkMTU(); err != nil {
			return answerError(err)
		}
		return answerError(id.offer(cmID.accept, p.PrivateData, qpInit, qpReceiving, qpSending))
	})
}

// offer makes the queue pair, and sends the request or the reply.
func (id *id) offer(send func(cmID, uint32, readDepths, []byte) error, data []byte, states ...qpState) error {
	if id.transport.iwarp {
		states = []qpState{qpInit} // the kernel makes the other moves
	}
	data, err := guard.Clone(data) // a fault in C would end the process
	if err != nil {
		return err
	}
	reads := id.reads // before an answer can change them
	number, err := id.makeQP()
	if err == nil {
		err = id.move(states...)
	}
	if err != nil {
		return err
	}
	id.mu.Lock()
	err = id.endError()
	if err == nil {
		// An accept cannot be taken back. After a reject the kernel would go on repeating
		// the reply, and closing the id would wait a minute for that.
		id.awaiting, id.owesAnswer = id.transport.iwarp, false
	}
	if id.phase == accepting {
		data = id.mailbox.withKey(data)
	}
	id.mu.Unlock()
	if err != nil {
		return err
	}
	if err = send(id.kernel, number, reads, data); err != nil {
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
	defer id.Disconnect()
	return id.call(requested, requested, func() error {
		data, err := guard.Clone(data)
		if err != nil {
			return err
		}
		if due := id.takeAnswer(); !due {
			return cmerr.ErrGaveUp
		}
		return answerError(id.kernel.reject(data))
	})
}
