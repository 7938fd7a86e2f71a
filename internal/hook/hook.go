// Package hook lets wv's own commands and tests change a provider in ways that
// users cannot.
package hook

import (
	"reflect"

	"github.com/wv/wv/cm"
)

// NoFlush wraps a driver. A provider opened on it destroys ids without flushing
// their work first, which is the fault that wv exists to prevent.
type NoFlush struct{ cm.Driver }

// Tracked wraps a driver. A provider opened on it keeps Ledger up to date.
type Tracked struct {
	cm.Driver
	Ledger *Ledger
}

// IsNil reports whether d is nil, or a nil pointer that no method could be called on.
func IsNil(d cm.Driver) bool {
	v := reflect.ValueOf(d)
	return d == nil || v.Kind() == reflect.Pointer && v.IsNil()
}
