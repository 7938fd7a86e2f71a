// Package endpointtest opens providers for tests, and fails a test that leaks.
//
// When the test ends, the code under test must have freed every endpoint that it
// received, closed its listeners, regions and receive pools, and ended its goroutines.
// Closing the provider does not count, since a service that leaks one endpoint for each
// client would pass. The failure names the place where each leaked object was made.
//
// It works on every transport, in parallel tests and inside testing/synctest.
package endpointtest

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/hook"
)

const (
	grace       = 5 * time.Second
	maxReported = 10
)

// Open opens a provider that the end of the test checks for leaks and then closes.
// The check comes after the test's context has ended and after the cleanups that
// were registered later, and gives a service 5 seconds to finish stopping.
//
// The goroutines checked are those that the caller starts from now on, directly or
// not. They are told from other tests' by a runtime/pprof label.
func Open(t testing.TB, driver cm.Driver, config endpoint.Config) *endpoint.Provider {
	t.Helper()
	watchGoroutines(t)
	ledger := new(hook.Ledger)
	p, err := endpoint.Open(hook.Driver{Driver: driver, Ledger: ledger}, config)
	if err != nil {
		t.Fatalf("endpointtest: %v", err)
	}
	t.Cleanup(func() {
		t.Helper()
		clearFaults(t, driver) // or a test that failed while it held a call would hang here
		report(t, settle(ledger.Entries), describe)
		if err := p.Close(); errors.Is(err, cm.ErrUndelivered) {
			t.Logf("endpointtest: %v", err) // it is no leak, and a test may well provoke it
		} else if err != nil {
			t.Errorf("endpointtest: %v", err)
		}
		if alive := p.Stats().Alive; alive != (endpoint.Alive{}) {
			t.Errorf("endpointtest: alive after Close: %+v", alive)
		}
	})
	return p
}

// Fabric returns a simulated network that fails the test, at its end, for each call
// that would crash or leak on a real device.
func Fabric(t testing.TB, config sim.Config) *sim.Fabric {
	t.Helper()
	fabric := sim.NewFabric(config)
	fabrics.Store(fabric, t)
	t.Cleanup(func() {
		t.Helper()
		fabrics.Delete(fabric)
		report(t, fabric.Violations(), error.Error)
	})
	return fabric
}

var fabrics sync.Map // of testing.TB, by the *sim.Fabric that Fabric has made for it

// clearFaults clears all the test's fabrics if the driver, which may wrap one, has no faults of its own.
func clearFaults(t testing.TB, driver cm.Driver) {
	if faults, ok := driver.(interface{ Clear() }); ok {
		faults.Clear()
		return
	}
	for fabric, owner := range fabrics.Range {
		if owner == t {
			fabric.(*sim.Fabric).Clear()
		}
	}
}

// settle returns what find still finds after the grace period.
func settle[T any](find func() []T) []T {
	deadline := time.Now().Add(grace)
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, grace/20) {
		if found := find(); len(found) == 0 || time.Now().After(deadline) {
			return found
		}
		time.Sleep(pause)
	}
}

func report[T any](t testing.TB, faults []T, text func(T) string) {
	t.Helper()
	for _, fault := range faults[:min(len(faults), maxReported)] {
		t.Errorf("endpointtest: %s", text(fault))
	}
	if more := len(faults) - maxReported; more > 0 {
		t.Errorf("endpointtest: and %d more", more)
	}
}

// describe leaves out the frames of package endpoint and of the test runner.
func describe(e hook.Entry) string {
	var b strings.Builder
	fmt.Fprintf(&b, "leaked %s, made at", e.Kind)
	frames := runtime.CallersFrames(e.Stack)
	for more := true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		if !strings.Contains(f.Function, "/wv/endpoint.") && !strings.HasPrefix(f.Function, "testing.") && !strings.HasPrefix(f.Function, "runtime.") {
			fmt.Fprintf(&b, "\n\t%s:%d %s", f.File, f.Line, f.Function)
		}
	}
	return b.String()
}
