package endpoint

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/wv/wv/cm"
)

// ErrState means that a call does not apply in the endpoint's state, such as Send
// before Connect. The call has changed nothing.
var ErrState = errors.New("not possible in this state")

var errPreparing = fmt.Errorf("%w: a Bind, RecvFrom or RecvStream is under way", ErrState)

// typedAddr is an address as the caller gave it.
type typedAddr string

func (typedAddr) Network() string  { return "" }
func (a typedAddr) String() string { return string(a) }

// opError names the operation and address. It returns nil for a nil err.
func (p *Provider) opError(op string, addr net.Addr, err error) error {
	if err == nil {
		return nil
	}
	if addr == typedAddr("") {
		addr = nil
	}
	return &net.OpError{Op: op, Net: p.limits.Network, Addr: addr, Err: err}
}

// opError names the endpoint's peer. It needs ep.mu.
func (ep *Endpoint) opError(op string, err error) error {
	if err == nil {
		return nil
	}
	if ep.peer.target != "" {
		return ep.provider.opError(op, typedAddr(ep.peer.target), err)
	}
	return ep.provider.opError(op, ep.peer.remote, err)
}

// refusal says why a call is not possible now. It needs ep.mu.
func (ep *Endpoint) refusal() error {
	switch ep.state {
	case Freed:
		return net.ErrClosed
	case Disconnecting, Disconnected:
		return disconnected(ep.end.cause)
	default:
		return fmt.Errorf("%w: the endpoint is %v", ErrState, ep.state.public())
	}
}

// whyNot is refusal for the data plane. It takes ep.mu.
func (ep *Endpoint) whyNot() error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.refusal()
}

// disconnected returns an error that matches both cm.ErrDisconnected and cause.
func disconnected(cause error) error {
	switch {
	case cause == nil:
		return cm.ErrDisconnected
	case errors.Is(cause, cm.ErrDisconnected):
		return cause
	}
	return fmt.Errorf("%w: %w", cm.ErrDisconnected, cause)
}

// both adds a second fault to the cause of a connection's end, which is nil if that was orderly.
func both(cause, fault error) error {
	if cause == nil {
		return disconnected(fault)
	}
	return fmt.Errorf("%w; %w", cause, fault)
}

// errCancelled ends a connection whose request was cancelled. It does not match the
// context's error, since the other requests' callers did not give up.
var errCancelled = fmt.Errorf("%w: a request was cancelled", cm.ErrDisconnected)

var errDropped = fmt.Errorf("%w: the listener closed before its application had taken the connection", net.ErrClosed)

// timeoutError matches [context.DeadlineExceeded].
type timeoutError time.Duration

func (e timeoutError) Error() string {
	return fmt.Sprintf("timed out: no answer from the peer within %v", time.Duration(e))
}
func (timeoutError) Timeout() bool { return true }
func (timeoutError) Unwrap() error { return context.DeadlineExceeded }
