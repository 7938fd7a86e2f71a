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
	ErrGaveUp     = fmt.Errorf("%w: the peer gave up the handshake", cm.ErrDisconnected)
	ErrNoAnswer   = fmt.Errorf("%w: the peer closed without an answer, and its application may have seen the request", cm.ErrDisconnected)
	ErrOutOfOrder = errors.New("transport call out of order")
)

// Undelivered returns the error of a [cm.EventSettled] that reports a loss.
func Undelivered(reason error) error { return fmt.Errorf("%w: %w", cm.ErrUndelivered, reason) }

// RefusalData is the private data of an iWARP reject that stands for [cm.ID.Refuse]. That protocol
// has no other way to give a reason, and a kernel reports a reset as a reject too. It is
// longer than any reject that is portable.
const RefusalData = "wv: connection refused. The listener is full or closing, and its application has not seen " +
	"this request. The same request may succeed if it is made again later."
