package rdmanet

import (
	"errors"
	"slices"
	"syscall"
)

// ErrIncompatible means that the peer does not use this package, or uses another
// version of its protocol.
var ErrIncompatible = errors.New("incompatible peer")

// errnoError is an error that also matches what TCP gives in its case.
type errnoError struct {
	error
	errnos []syscall.Errno
}

func alsoMatching(err error, errnos ...syscall.Errno) error { return &errnoError{err, errnos} }

func (e *errnoError) Unwrap() error { return e.error }

func (e *errnoError) Is(target error) bool {
	errno, ok := target.(syscall.Errno)
	return ok && slices.Contains(e.errnos, errno)
}
