package iwarp

import (
	"maps"
	"net"
	"net/netip"
	"sync"
	"weak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
)

// accounts gives each remote IP address one account. That lasts while a connection or any memory
// that it counts refers to it, so a client gains nothing by connecting again.
type accounts struct {
	budget *cm.Budget

	mu     sync.Mutex
	byHost map[netip.Addr]weak.Pointer[cm.Account]
	swept  int // how many the last sweep has left
}

func (a *accounts) of(remote net.Addr) *cm.Account {
	address, _ := remote.(*net.TCPAddr)
	host := address.AddrPort().Addr().Unmap()
	a.mu.Lock()
	defer a.mu.Unlock()
	if account := a.byHost[host].Value(); account != nil {
		return account
	}
	if len(a.byHost) >= 2*a.swept {
		a.sweep()
	}
	account := a.budget.NewAccount()
	a.byHost[host] = weak.Make(account)
	return account
}

// sweep forgets the hosts whose accounts have gone.
func (a *accounts) sweep() {
	if a.byHost == nil {
		a.byHost = map[netip.Addr]weak.Pointer[cm.Account]{}
	}
	maps.DeleteFunc(a.byHost, func(_ netip.Addr, p weak.Pointer[cm.Account]) bool { return p.Value() == nil })
	a.swept = len(a.byHost)
}

func (c *conn) overBudget() bool { return c.QP.Account.Room() <= 0 }

// stallForBudget precedes a read, and reports whether the reader must push back instead. It leaves
// the rest of a long FPDU in the socket if the queue pair would only decline it.
func (c *conn) stallForBudget() bool {
	if len(c.in.data) < len(c.in.small) || !c.overBudget() || c.QP.Closed() {
		return false
	}
	var s soft.Segment
	fault := c.in.stream.Decode(&s, c.in.data[mpa.LengthSize:headSize])
	c.stalled = fault == soft.OK && s.Kind == soft.Send && c.QP.Insist() == 0
	return c.stalled
}
