// Package load drives providers for wvsim and the benchmarks: connection cycles
// against the clock, the race between Free and a handshake, and an echo server.
package load

import (
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/sim"
)

// Transport is a transport that can be picked by name.
type Transport struct {
	Name string
	// Simulated is true if it has a device delay and reaches no other process.
	Simulated bool
	// Driver returns a driver whose providers reach each other.
	Driver func(Options) cm.Driver
}

// Options are the settings that only some transports have.
type Options struct {
	DeviceDelay time.Duration
}

// Transports lists every transport, the default first.
var Transports = []Transport{
	{Name: "iwarp", Driver: func(Options) cm.Driver { return iwarp.Driver{} }},
	{Name: "sim", Simulated: true, Driver: func(o Options) cm.Driver {
		return sim.NewFabric(sim.Config{DeviceDelay: o.DeviceDelay})
	}},
}
