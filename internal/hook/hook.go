// Package hook lets wv's own commands and tests change a provider in ways that
// users should not.
package hook

import "github.com/wv/wv/cm"

// Driver wraps the driver that is given to endpoint.Open, which takes it apart again.
type Driver struct {
	cm.Driver
	// NoFlush makes the provider destroy ids without flushing their work first, which is the
	// fault that wv exists to prevent.
	NoFlush bool
	// Ledger is kept up to date, unless it is nil.
	Ledger *Ledger
}
