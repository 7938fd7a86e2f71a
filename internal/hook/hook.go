// Package hook lets wv's own commands and tests change a provider in ways that
// users cannot.
package hook

import "github.com/wv/wv/cm"

// NoFlush wraps a driver. A provider opened on it destroys ids without flushing
// their work first, which is the fault that wv exists to prevent.
type NoFlush struct{ cm.Driver }

// Tracked wraps a driver. A provider opened on it keeps Ledger up to date.
type Tracked struct {
	cm.Driver
	Ledger *Ledger
}
