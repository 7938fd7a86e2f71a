package endpoint

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/list"
)

// ending is how a connection's end stands, and what its user has yet to hear of it. It does no I/O,
// and is guarded by ep.mu. end.go has the steps that change it.
//
// Besides the endpoint's [State], three things run their course, each only forward:
//
//	what this side has sent   nothingSent -> unconfirmed -> delivered | discarded | lost -> lossTold
//	the peer's messages       unreceived counts down to 0, and may be overdue meanwhile
//	the endpoint itself       unfreed -> freeing -> gone
type ending struct {
	cause   error // why the connection ended; nil if in order
	byPeer  bool  // the peer has ended it in order
	counted bool  // its failure is in the provider's figures

	delivery     delivery
	allowDiscard bool  // from cm.Params
	sendFailed   bool  // a Send or Write has failed
	loss         error // from EventSettled

	unreceived int32 // the early messages that the transport still has after the end
	overdue    bool  // NotifyDisconnect waits no longer for their receives
	release    release
	timer      *time.Timer // sets overdue
	freed      *sync.Cond  // release has reached gone; nil until someone waits

	watchers  list.List[watcher]
	abandoned int // Flushes that were cancelled and have no answer yet; it counts only while Connected
}

// delivery is the fate of the Sends and Writes that have succeeded before the peer had them.
type delivery uint8

const (
	nothingSent delivery = iota
	unconfirmed          // the transport owes EventSettled
	delivered
	discarded // lost, in a way that the user has excused
	lost
	lossTold // to the user, by one of the endpoint's requests or by the provider's Close
)

// release is how far Free has come.
type release uint8

const (
	unfreed release = iota
	freeing
	gone
)

// settle takes the transport's word on delivery.
func (e *ending) settle(loss error) {
	e.loss = loss
	switch {
	case loss == nil:
		e.delivery = delivered
	case e.allowDiscard && errors.Is(loss, cm.ErrDiscarded):
		e.delivery = discarded
	default:
		e.delivery = lost
	}
}

// tellLoss returns the loss that the user has not excused, or nil, and notes that it has been told.
func (e *ending) tellLoss() error {
	if e.delivery < lost {
		return nil
	}
	e.delivery = lossTold
	return e.loss
}

// nothingToConfirm reports whether every Send and Write so far is known to have arrived.
func (e *ending) nothingToConfirm() bool {
	return e.delivery != unconfirmed && !e.sendFailed && e.loss == nil
}

// decided reports whether NotifyDisconnect has nothing more to wait for, once the connection has ended.
func (e *ending) decided() bool {
	return (!e.byPeer || e.delivery != unconfirmed) && (e.unreceived == 0 || e.overdue)
}

// outcome is the result of NotifyDisconnect. The caller passes it on to the user.
func (e *ending) outcome() error {
	err := e.cause
	if e.unreceived > 0 {
		err = both(err, errUnreceived(e.unreceived))
	}
	if loss := e.tellLoss(); loss != nil {
		err = both(err, loss)
	}
	return err
}

// flushResult is that of a Flush once the connection has ended and its delivery is settled. It
// reports even a loss that is excused.
func (e *ending) flushResult() error {
	_ = e.tellLoss()
	switch {
	case e.loss != nil:
		return disconnected(e.loss)
	case e.sendFailed:
		return disconnected(e.cause)
	}
	return nil
}

func errUnreceived(messages int32) error {
	return fmt.Errorf("%w: %d had arrived", cm.ErrUnreceived, messages)
}
