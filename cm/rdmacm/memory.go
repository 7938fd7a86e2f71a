//go:build rdma && linux && cgo

package rdmacm

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// domain is the protection domain.
type domain struct {
	pd     verbsPD
	rights rights // that every writable registration has

	placesInSoftIRQ bool // see [quirks]
}

// pinned keeps the pinners reachable: the runtime panics if it collects one in use.
// It belongs to no transport, since a registration that fails to end outlives its own.
var pinned struct {
	mu  sync.Mutex
	all list.List[registration]
}

type registration struct {
	domain   *domain
	member   list.Node[registration]
	pinner   runtime.Pinner
	mr       verbsMR
	key      uint32 // for this side's transfers
	remote   cm.Remote
	access   cm.Access
	readOnly bool
}

func changes(access cm.Access) bool { return access&(cm.RemoteWrite|cm.RemoteAtomic) != 0 }

func (d *domain) register(b []byte, access cm.Access) (*registration, error) {
	r := &registration{domain: d, access: access, remote: cm.Remote{Addr: addressOf(b), Len: uint64(len(b))}}
	r.pinner.Pin(&b[0])
	var err error
	r.mr, err = d.pd.register(b, d.rights|rightsOf(access)|mayWriteLocally)
	if errors.Is(err, syscall.EFAULT) && !changes(access) { // such as a file mapped for reading
		r.readOnly = true
		r.mr, err = d.pd.register(b, rightsOf(access)) // the kernel counts binding windows as writing
	}
	if err != nil {
		r.pinner.Unpin()
		return nil, memoryError(fmt.Sprintf("%d bytes of registered memory", len(b)), err)
	}
	r.key, r.remote.Key = r.mr.keys()
	pinned.mu.Lock()
	defer pinned.mu.Unlock()
	pinned.all.PushBack(&r.member, r)
	return r, nil
}

func (r *registration) Remote() cm.Remote { return r.remote }

func (r *registration) Close() error {
	err := r.end()
	if r.domain.placesInSoftIRQ && r.access&cm.RemoteWrite != 0 {
		awaitSoftIRQs()
	}
	return err
}

// ReadOnly is for a link, which then does without the device.
func (r *registration) ReadOnly() bool { return r.readOnly }

// CloseIdle is for a link whose peer has said that its Writes are done. Like the end of a Read's own registration, it
// does not wait for a segment that is being placed, which on siw takes several times as long as a large transfer.
func (r *registration) CloseIdle() error { return r.end() }

func (r *registration) end() error {
	// EIO means that the kernel has released it along with a removed device.
	if err := r.mr.close(); err != nil && !errors.Is(err, syscall.EIO) {
		return err // the device may still use the memory, so it stays pinned
	}
	r.pinner.Unpin()
	pinned.mu.Lock()
	defer pinned.mu.Unlock()
	pinned.all.Remove(&r.member)
	return nil
}
