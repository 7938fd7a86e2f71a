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
	"github.com/wv/wv/internal/poll"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/workqueue"
)

// Endpoint is one end of one connection. It is not reused once that has ended.
// Its requests' callbacks run one at a time, in the order of completion.
type Endpoint struct {
	provider *Provider
	// id is used only by the endpoint's work, and inside the gate. Free waits for both
	// before it destroys the id.
	id        cm.ID
	gate      gate.Gate
	work      workqueue.Owner
	step      workqueue.Work // the handshake's next device call
	callbacks irp.Sequence
	member    list.Node[Endpoint] // guarded by provider.mu
	turn      turn                // guarded by provider.handshakes.mu

	// For Stats. Counters of the provider's would be written by every connection.
	serial   uint64 // set as it joins the provider
	hasID    atomic.Bool
	requests atomic.Int32 // pending, apart from transfers

	// The data plane.
	sends, recvs queue
	outstanding  outstanding
	done         Traffic // Recvs is guarded by recvs.mu, and the rest by sends.mu
	stream       atomic.Pointer[Stream]
	mirror       atomic.Uint32 // of state
	attachment   atomic.Pointer[attachment]
	poller       cm.Poller // id, or nil
	source       poll.Source

	mu            sync.Mutex
	freed         *sync.Cond // gone was set; nil until someone waits
	state         State      // changed by move alone; see transitions
	stepped       State      // the last state whose device call has begun
	binding       bool       // a Bind or RecvFrom is under way
	established   bool       // it has been Connected
	broken        bool       // its failure is counted
	unclaimed     bool       // see Listener.Hold
	dropped       bool       // it was unclaimed when Free began
	stepping      bool       // the work is in a device call
	freeing, gone bool       // Free has begun, and finished
	granting      int32      // Grant calls that are with the transport
	held          held
	delivery      delivery
	handshake     *handshake        // nil unless one is pending
	grants        map[uint32]*Grant // by key
	watchers      list.List[watcher]
	target        string // the address given to Connect
	local, remote net.Addr
	peerData      []byte
	cause         error // why the connection ended; nil if in order
}

func (p *Provider) newEndpoint(state State) *Endpoint {
	ep := &Endpoint{provider: p, state: state}
	ep.mirror.Store(uint32(state))
	ep.sends.ep, ep.recvs.ep = ep, ep
	ep.work.Queue = p.queue
	ep.step.Func = ep.runStep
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
	if ep.binding || ep.local != nil {
		return fmt.Errorf("%w: the endpoint is bound already", ErrState)
	}
	if _, _, err := hostport.Split(addr); err != nil {
		return err
	}
	ep.binding = true
	ep.enter()
	local, err := ep.id.Bind(addr)
	ep.leave()
	ep.binding = false
	if err == nil {
		ep.local = local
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
	return ep.peerData
}

// LocalAddr returns this side's address, or nil while it has none.
func (ep *Endpoint) LocalAddr() net.Addr {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.local
}

// RemoteAddr returns the peer's address, or nil while there is no peer.
func (ep *Endpoint) RemoteAddr() net.Addr {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.remote
}
