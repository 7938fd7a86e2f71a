package endpoint_test

import (
	"testing"
	"testing/synctest"

	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// bubble runs test on a fabric with a fake clock, in both modes.
func bubble(t *testing.T, test func(*testing.T, *testnet.Net)) {
	testnet.Modes(t, func(t *testing.T, sync bool) {
		synctest.Test(t, func(t *testing.T) {
			test(t, &testnet.Net{Driver: testnet.Fabric(t, sim.Config{}), Host: "127.0.0.1", Sync: sync})
		})
	})
}

// device is a provider's device, with the calls made to it.
type device struct {
	*sim.Device
	calls *sim.Trace
}

// onDevice opens a provider on a device of its own, whose faults end with the test.
func onDevice(t *testing.T, n *testnet.Net, config endpoint.Config) (*endpoint.Provider, device) {
	nic := n.Driver.(*sim.Fabric).NewDevice()
	p := (&testnet.Net{Driver: nic, Sync: n.Sync}).Provider(t, config)
	t.Cleanup(nic.Clear)
	return p, device{nic, nic.Trace()}
}

// finished lets the bubble settle, and reports whether done is closed by then.
func finished(done <-chan struct{}) bool {
	synctest.Wait()
	select {
	case <-done:
		return true
	default:
		return false
	}
}
