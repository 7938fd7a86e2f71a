//go:build rdma && linux && cgo

package rdmacm

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
)

// presence is shared by a device's transports. Each hears of its removal separately, and
// the first one's teardown would otherwise look to the others like peers that disconnect.
type presence struct{ removal atomic.Pointer[error] }

var presences sync.Map // of *presence, by the device's name

func presenceOf(name string) *presence {
	p, _ := presences.LoadOrStore(name, new(presence))
	return p.(*presence)
}

// remove returns the error for the removal. A later device of that name is another.
func (p *presence) remove(name string) error {
	err := fmt.Errorf("%w: %s", cm.ErrDeviceRemoved, name)
	p.removal.Store(&err)
	presences.CompareAndDelete(name, p)
	return err
}

func (p *presence) err() error {
	if err := p.removal.Load(); err != nil {
		return *err
	}
	return nil
}
