// Package cmerr holds the reasons for failure that every transport gives.
package cmerr

import (
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
)

// The reasons.
var (
	ErrNoListener = fmt.Errorf("%w: nobody listens there", cm.ErrRefused)
	ErrFull       = fmt.Errorf("%w: the listener is full or closing", cm.ErrRefused)
	ErrGaveUp     = GivenUp(fmt.Errorf("%w: the peer gave up the handshake", cm.ErrDisconnected))
	ErrNoAnswer   = fmt.Errorf("%w: the peer closed without an answer, and its application may have seen the request", cm.ErrDisconnected)
	ErrOutOfOrder = errors.New("transport call out of order")
)

// GivenUp marks err as the end of a connection that the application on one side no longer wanted, as
// when its deadline had passed. Such an end is counted, but it is nothing to warn of. The text stays the same.
func GivenUp(err error) error { return givenUp{err} }

// IsGivenUp reports whether err, or an error that it wraps, comes from [GivenUp].
func IsGivenUp(err error) bool {
	_, marked := errors.AsType[givenUp](err)
	return marked
}

type givenUp struct{ error }

func (e givenUp) Unwrap() error { return e.error }

// Undelivered returns the error of a [cm.EventSettled] that reports a loss.
func Undelivered(reason error) error { return &undelivered{reason} }

// undelivered is worded only on demand, since one that the user has excused ends most streams.
type undelivered struct{ reason error }

func (e *undelivered) Error() string   { return cm.ErrUndelivered.Error() + ": " + e.reason.Error() }
func (e *undelivered) Unwrap() []error { return []error{cm.ErrUndelivered, e.reason} }

// RefusalData is the private data of an iWARP reject that stands for [cm.ID.Refuse]. That protocol
// has no other way to give a reason, and a kernel reports a reset as a reject too. It is
// longer than any reject that is portable.
const RefusalData = "wv: connection refused. The listener is full or closing, and its application has not seen " +
	"this request. The same request may succeed if it is made again later."
