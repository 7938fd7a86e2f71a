// Package sim is an in-process fabric for tests and modelling. Providers opened on
// one [Fabric] reach each other. It opens no socket and works inside
// testing/synctest.
//
// It is as strict as the strictest NIC: a message that finds no receive ends the
// connection, a Send has at most 8 MiB, and private data has InfiniBand's limits and zero
// padding. With a [Config.Seed] it is also as loose as the loosest transport, so that code
// which passes with several seeds runs anywhere. It records each breach of the transport
// contract, such as the use of a destroyed id.
//
// A test can inject [Faults] into the whole fabric or into one [Device].
//
// A host is any name or IP address, and is not looked up. "localhost" is 127.0.0.1.
package sim

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/wv/wv/cm"
)

// Config describes a fabric. The zero value has no delay.
type Config struct {
	// DeviceDelay is how long each Connect and Accept blocks its caller. It models
	// the time that a NIC takes to create a queue pair and make it ready.
	DeviceDelay time.Duration
	// Seed, unless it is 0, has the fabric do at random what only some transports do:
	//   - A Send or Write succeeds up to 200 µs before it arrives, even if it is then refused.
	//   - A Write or Send takes effect before an earlier Read has fetched its bytes.
	//   - [Device.Kill] looks like an orderly end.
	//
	// The same seed and the same order of calls give the same choices.
	Seed uint64
}

// Fabric is a network, and the [cm.Driver] for devices on it.
type Fabric struct {
	Faults
	config Config
	faults faultTable

	// mu guards all the fabric's devices, listeners and ids. Events are sent with
	// it held, which makes them serial.
	_       cpu.CacheLinePad
	mu      sync.Mutex
	ports   ports
	stats   Stats
	random  *rand.Rand // nil without a seed
	segment []byte     // the one segment in flight

	// breaches may be taken with mu held, and so from a completion.
	breaches   sync.Mutex
	violations []error
}

// Stats is what a fabric has seen so far.
type Stats struct {
	// IDs is the number of ids alive now.
	IDs int
	// UseAfterDestroy counts the calls on an id that ran during or after its Destroy.
	UseAfterDestroy int
	// Delays counts the device delays, and Delayed is how long they really took in
	// all. A short sleep can take much longer than was asked for.
	Delays  int
	Delayed time.Duration
}

// NewFabric returns an empty fabric. It needs no closing.
func NewFabric(config Config) *Fabric {
	f := &Fabric{config: config}
	f.fabric = f
	if f.seeded() {
		f.random = rand.New(rand.NewPCG(config.Seed, 0))
	}
	return f
}

func (f *Fabric) seeded() bool { return f.config.Seed != 0 }

// toss is true half of the time if there is a seed. It needs f.mu.
func (f *Fabric) toss() bool { return f.seeded() && f.random.IntN(2) == 0 }

// Open opens a transport on a new device.
func (f *Fabric) Open(options cm.Options) (cm.Transport, error) { return f.NewDevice().Open(options) }

// Stats returns the current figures.
func (f *Fabric) Stats() Stats {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stats
}

// Violations returns the first 100 breaches of the transport contract: the calls
// that would crash or leak on a real device.
func (f *Fabric) Violations() []error {
	f.breaches.Lock()
	defer f.breaches.Unlock()
	return slices.Clone(f.violations)
}

func (f *Fabric) violate(err error) error {
	f.breaches.Lock()
	defer f.breaches.Unlock()
	if len(f.violations) < 100 {
		f.violations = append(f.violations, err)
	}
	return err
}

// delay spends the device delay, releasing f.mu meanwhile.
func (f *Fabric) delay() {
	if f.config.DeviceDelay == 0 {
		return
	}
	f.mu.Unlock()
	start := time.Now()
	time.Sleep(f.config.DeviceDelay)
	took := time.Since(start)
	f.mu.Lock()
	f.stats.Delays++
	f.stats.Delayed += took
}
