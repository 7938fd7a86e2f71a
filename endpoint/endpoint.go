package endpoint

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/gate"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/internal/list"
	"github.com/wv/wv/irp"
)

// Endpoint is one end of one connection. It is not reused once that has ended.
// Its requests' callbacks run one at a time, in the order of completion.
type Endpoint struct {
	provider *Provider
	serial   uint64              // set as it joins the provider
	member   list.Node[Endpoint] // guarded by provider.mu

	// id is used only by the handshake's work, and inside the gate. Free waits for both
	// before it destroys the id.
	id    cm.ID
	gate  gate.Gate
	hasID atomic.Bool

	mirror    atomic.Uint32 // of state, for the data plane
	data      atomic.Pointer[dataPlane]
	callbacks irp.Sequence

	mu          sync.Mutex
	state       State // changed by move alone; see transitions
	preparing   bool  // a Bind, RecvFrom or RecvStream is under way
	established bool  // it has been Connected
	claim       claim
	opening     irp.Packet // the request of Connect or Accept
	handshake   *handshake // from Connect or Accept until Free
	peer        peer
	end         ending
}

// peer is what an endpoint knows of its connection, so that no accessor needs the id.
type peer struct {
	target        string // the address given to Connect
	local, remote net.Addr
	data          []byte // its private data
}

func (p *peer) learn(e cm.Event) {
	if p.data == nil {
		p.data = e.Data
	}
	if e.Remote != nil {
		p.local, p.remote = e.Local, e.Remote
	}
}

// name returns the best name that there is for the other side, or nil.
func (p *peer) name() net.Addr {
	if p.remote == nil && p.target != "" {
		return typedAddr(p.target)
	}
	return p.remote
}

func (p *Provider) newEndpoint(state State) *Endpoint {
	ep := &Endpoint{provider: p, state: state}
	ep.mirror.Store(uint32(state))
	return ep
}

// NewEndpoint returns an idle endpoint for an outgoing connection.
func (p *Provider) NewEndpoint() (*Endpoint, error) {
	ep, err := p.newOutgoing()
	return ep, p.opError("new endpoint", nil, err)
}

func (p *Provider) newOutgoing() (*Endpoint, error) {
	ep := p.newEndpoint(Idle)
	ep.gate.Enter() // so that Close, once it can see ep, waits for its id
	err := p.add(ep)
	if err != nil {
		return nil, err
	}
	id, err := p.transport.NewID((*sink)(ep))
	if err == nil {
		ep.setID(id)
	}
	ep.gate.Leave()
	if err != nil {
		ep.Free()
		return nil, err
	}
	p.ledger.Add("endpoint", ep)
	return ep, nil
}

// setID is called before anyone else can use the endpoint.
func (ep *Endpoint) setID(id cm.ID) {
	ep.id = id
	ep.hasID.Store(true)
}

// prepare makes one of the calls to the id that come before a handshake, and keeps Connect and
// Accept out meanwhile. It needs ep.mu, and releases it meanwhile.
func (ep *Endpoint) prepare(call func() error) error {
	ep.preparing = true
	ep.enter()
	err := call()
	ep.leave()
	ep.preparing = false
	return err
}

// enter releases ep.mu for a call to the id on the caller's goroutine. The
// endpoint must not be Freed, and so its gate is open.
func (ep *Endpoint) enter() {
	ep.gate.Enter()
	ep.mu.Unlock()
}

// leave ends such a call, and takes ep.mu again. Free goes on only once that is released.
func (ep *Endpoint) leave() {
	ep.mu.Lock()
	ep.gate.Leave()
}

// Bind picks the local address of an idle endpoint. Port 0 picks a free port. It
// is optional, and can succeed once.
func (ep *Endpoint) Bind(addr string) error {
	return ep.provider.opError("bind", typedAddr(addr), ep.bind(addr))
}

func (ep *Endpoint) bind(addr string) error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.state != Idle {
		return ep.refusal()
	}
	if ep.preparing || ep.peer.local != nil {
		return fmt.Errorf("%w: the endpoint is bound already", ErrState)
	}
	if _, _, err := hostport.Split(addr); err != nil {
		return err
	}
	var local net.Addr
	err := ep.prepare(func() (err error) {
		local, err = ep.id.Bind(addr)
		return err
	})
	if err == nil {
		ep.peer.local = local
	}
	return err
}

// State returns the endpoint's state at this moment.
func (ep *Endpoint) State() State {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.state.public()
}

// PrivateData returns what the peer sent with its Connect or Accept, or nil before
// that has arrived. Some transports pad it with zeros. Every call returns the same
// slice, which stays valid after Free.
func (ep *Endpoint) PrivateData() []byte {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.peer.data
}

// LocalAddr returns this side's address, or nil while it has none.
func (ep *Endpoint) LocalAddr() net.Addr {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.peer.local
}

// RemoteAddr returns the peer's address, or nil while there is no peer.
func (ep *Endpoint) RemoteAddr() net.Addr {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.peer.remote
}
