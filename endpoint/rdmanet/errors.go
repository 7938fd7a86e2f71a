package rdmanet

import (
	"errors"
	"slices"
)

// ErrIncompatible means that the peer does not use this package, or uses another
// version of its protocol.
var ErrIncompatible = errors.New("incompatible peer")

// aliasedError is an error that also matches others, such as what TCP gives in its case.
type aliasedError struct {
	error
	aliases []error
}

func alsoMatching(err error, aliases ...error) error { return &aliasedError{err, aliases} }

func (e *aliasedError) Unwrap() error { return e.error }

func (e *aliasedError) Is(target error) bool { return slices.Contains(e.aliases, target) }
