// Package cmerr holds the reasons for a failed handshake that every transport gives.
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
	ErrOutOfOrder = errors.New("transport call out of order")
)

// FullData is the private data of an iWARP reject that stands for ErrFull. That protocol
// has no other way to give a reason, and a kernel reports a reset as a reject too. It is
// longer than any reject that is portable.
const FullData = "wv: connection refused. The listener is full or closing, and its application has not seen " +
	"this request. The same request may succeed if it is made again later."
