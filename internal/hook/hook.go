// Package hook lets wv's own commands and tests change a provider in ways that
// users should not.
package hook

// Set is part of a provider's Config, so it works whatever wraps the driver.
type Set struct {
	// NoFlush makes the provider destroy ids without flushing their work first, which is the
	// fault that wv exists to prevent.
	NoFlush bool
	// Ledger is kept up to date, unless it is nil.
	Ledger *Ledger
}
