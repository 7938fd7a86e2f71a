package endpoint

import "strconv"

// State is where an endpoint is in its life. It only moves forward.
//
//	Idle      -> Connecting -> Connected -> Disconnecting -> Disconnected -> Freed
//	Requested -> Accepting  -> Connected -> ...
type State uint8

const (
	// Idle is a new endpoint, ready for Bind and Connect.
	Idle State = iota + 1
	// Connecting is an outgoing handshake.
	Connecting
	// Requested is an incoming connection that awaits Accept or Reject.
	Requested
	// Accepting is an incoming handshake.
	Accepting
	// Connected can carry data.
	Connected
	// Disconnecting means that this side is ending the connection.
	Disconnecting
	// Disconnected means that the connection or handshake has ended for good.
	Disconnected
	// Freed means that Free has been called.
	Freed

	// The steps before and after Connecting, which users see as Connecting.
	resolving
	establishing

	states
)

// input is what can happen to an endpoint: a call, or an event from the transport.
type input uint8

const (
	onConnect input = iota
	onAccept
	onReject
	onDisconnect
	onAbort // a cancelled request, a timeout, or a failed device call
	onFree
	onResolved
	onReply
	onEstablished
	onEnded

	inputs
)

// transitions is the state table. Where it has no entry, a call is refused and an
// event is ignored, and nothing changes.
var transitions = [states][inputs]State{
	Idle:          {onConnect: resolving, onAbort: Disconnecting, onEnded: Disconnected, onFree: Freed},
	resolving:     {onResolved: Connecting, onDisconnect: Disconnecting, onAbort: Disconnecting, onEnded: Disconnected, onFree: Freed},
	Connecting:    {onReply: establishing, onEstablished: Connected, onDisconnect: Disconnecting, onAbort: Disconnecting, onEnded: Disconnected, onFree: Freed},
	establishing:  {onEstablished: Connected, onDisconnect: Disconnecting, onAbort: Disconnecting, onEnded: Disconnected, onFree: Freed},
	Requested:     {onAccept: Accepting, onReject: Disconnecting, onAbort: Disconnecting, onEnded: Disconnected, onFree: Freed},
	Accepting:     {onEstablished: Connected, onDisconnect: Disconnecting, onAbort: Disconnecting, onEnded: Disconnected, onFree: Freed},
	Connected:     {onDisconnect: Disconnecting, onAbort: Disconnecting, onEnded: Disconnected, onFree: Freed},
	Disconnecting: {onEnded: Disconnected, onFree: Freed},
	Disconnected:  {onFree: Freed},
	Freed:         {},
}

// move applies the table, and reports whether it had an entry. It needs ep.mu.
func (ep *Endpoint) move(in input) bool {
	from, to := ep.state, transitions[ep.state][in]
	if to == 0 {
		return false
	}
	ep.state = to
	ep.mirror.Store(uint32(to))
	if ep.provider.log.mayDebug() {
		ep.logChange(from)
	}
	return true
}

// current returns the state to the data plane, which does not hold ep.mu.
func (ep *Endpoint) current() State { return State(ep.mirror.Load()) }

func (s State) beforeConnected() bool { return s != Connected && s != Disconnecting && !s.over() }

func (s State) over() bool { return s == Disconnected || s == Freed }

func (s State) public() State {
	if s == resolving || s == establishing {
		return Connecting
	}
	return s
}

var stateNames = [states]string{
	Idle: "idle", Connecting: "connecting", Requested: "requested", Accepting: "accepting",
	Connected: "connected", Disconnecting: "disconnecting", Disconnected: "disconnected", Freed: "freed",
	resolving: "resolving", establishing: "establishing",
}

// String returns the state's name in lower case.
func (s State) String() string {
	if s < Idle || s >= states {
		return "state " + strconv.Itoa(int(s))
	}
	return stateNames[s]
}
