// Package testnet lets a test of this module run on every transport that is usable here.
// It is no part of the API: programs that use wv have package endpointtest.
package testnet

import (
	"flag"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint/endpointtest"
)

// Transport is one row of [Transports].
type Transport struct {
	// Name names the subtest.
	Name string
	// Host is a local address to listen on.
	Host string
	// Driver returns a driver whose providers reach each other.
	Driver func(testing.TB) cm.Driver
}

// Transports is the table. A file with a build constraint appends its rows in init.
var Transports = append(slices.Clone(simulated),
	Transport{"iwarp", loopback, func(testing.TB) cm.Driver { return iwarp.Driver{} }},
	Transport{"auto:tcp", loopback, func(testing.TB) cm.Driver { return auto.Driver{Paths: auto.TCP} }},
	Transport{"mux+iwarp", loopback, func(testing.TB) cm.Driver { return mux.Driver{Over: iwarp.Driver{}} }},
)

// The seeded fabric does what only the looser transports do, and mux holds early messages.
var simulated = []Transport{
	{"sim", loopback, func(t testing.TB) cm.Driver { return Fabric(t, sim.Config{}) }},
	{"seeded-sim", loopback, func(t testing.TB) cm.Driver { return Fabric(t, sim.Config{Seed: 1}) }},
	{"mux+sim", loopback, func(t testing.TB) cm.Driver { return mux.Driver{Over: Fabric(t, sim.Config{})} }},
}

const loopback = "127.0.0.1"

// Fabric is [endpointtest.Fabric].
var Fabric = endpointtest.Fabric

// Main is a TestMain that checks for leaked goroutines. It lets more parallel tests run at once
// than there are processors, because the tests that call t.Parallel mostly wait.
func Main(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // The command line is parsed later, and so has the last word.
	goleak.VerifyTestMain(m)
}

// Each runs test as a subtest on each transport.
func Each(t *testing.T, test func(*testing.T, *Net)) { each(t, Transports, test) }

// EachSim is like [Each], for a test of what is the same on every transport. It uses only sim.
func EachSim(t *testing.T, test func(*testing.T, *Net)) { each(t, simulated, test) }

func each(t *testing.T, transports []Transport, test func(*testing.T, *Net)) {
	for _, transport := range transports {
		t.Run(transport.Name, func(t *testing.T) { test(t, transport.Net(t)) })
	}
}

// EachAtOnce is like [Each], for a test that mostly waits.
func EachAtOnce(t *testing.T, test func(*testing.T, *Net)) {
	var wg sync.WaitGroup
	for _, transport := range Transports {
		wg.Go(func() { t.Run(transport.Name, func(t *testing.T) { test(t, transport.Net(t)) }) })
	}
	wg.Wait()
}

// EachMode is like [Each], with the further subtests "async" and "sync".
func EachMode(t *testing.T, test func(*testing.T, *Net)) {
	for _, transport := range Transports {
		t.Run(transport.Name, func(t *testing.T) {
			Modes(t, func(t *testing.T, sync bool) {
				n := transport.Net(t)
				n.Sync = sync
				test(t, n)
			})
		})
	}
}

// Modes runs test as the subtests "async" and "sync".
func Modes(t *testing.T, test func(t *testing.T, sync bool)) {
	t.Run("async", func(t *testing.T) { test(t, false) })
	t.Run("sync", func(t *testing.T) { test(t, true) })
}

// Net returns a fresh network of this transport.
func (tr Transport) Net(t testing.TB) *Net { return &Net{Driver: tr.Driver(t), Host: tr.Host} }
