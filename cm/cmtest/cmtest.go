// Package cmtest checks a transport against the contract of package cm. A
// transport's own package needs one test for it:
//
//	func TestConformance(t *testing.T) {
//		cmtest.Run(t, cmtest.Config{Driver: Driver{}, Host: "127.0.0.1"})
//	}
//
// Besides each test's own checks, every id's sink watches for calls that overlap,
// come out of order, repeat, or follow Disconnect or Destroy. Run the suite under
// the race detector, which sees a buffer that is touched too late, and with a check
// for leaked goroutines.
//
// The suite learns how transports differ from [cm.Limits] and from what they decline.
package cmtest

import (
	"cmp"
	"testing"
	"time"

	"github.com/wv/wv/cm"
)

// Config names the transport to check.
type Config struct {
	// Driver is opened twice for each test. The two transports must reach each other.
	Driver cm.Driver
	// Host is a local IP address to listen on and connect to.
	Host string
	// Timeout bounds each wait for an event or completion. The default is a minute.
	Timeout time.Duration
}

// Run runs the suite as subtests of t.
func Run(t *testing.T, config Config) {
	t.Helper()
	config.Timeout = cmp.Or(config.Timeout, time.Minute)
	for _, test := range []struct {
		name string
		run  func(*suite)
	}{
		{"Limits", testLimits},
		{"Handshake", testHandshake},
		{"ConnectToSelf", testConnectToSelf},
		{"ConcurrentHandshakes", testConcurrentHandshakes},
		{"Reject", testReject},
		{"Refusal", testRefusal},
		{"PortInUse", testPortInUse},
		{"Bind", testBind},
		{"ListenerDestroy", testListenerDestroy},

		{"SendRecv", testSendRecv},
		{"WriteRead", testWriteRead},
		{"EitherSideSendsFirst", testEitherSideSendsFirst},
		{"Order", testOrder},
		{"FullQueues", testFullQueues},
		{"BothWaysAtOnce", testBothWaysAtOnce},
		{"SharedBytes", testSharedBytes},
		{"EarlyMessages", testEarlyMessages},
		{"Flow", testFlow},
		{"MessageTooLong", testMessageTooLong},
		{"AccessFaults", testAccessFaults},
		{"DeregisterUnderWrites", testDeregisterUnderWrites},
		{"Chains", testChains},
		{"Gather", testGather},
		{"Grants", testGrants},
		{"Immediate", testImmediate},
		{"Atomics", testAtomics},
		{"Pools", testPools},
		{"Stream", testStream},
		{"Polling", testPolling},

		{"EndBeforeRequest", testEndBeforeRequest},
		{"EndDuringHandshake", testEndDuringHandshake},
		{"EndConnection", testEndConnection},
		{"DisconnectWithACause", testDisconnectWithACause},
		{"DisconnectOverlapsCalls", testDisconnectOverlapsCalls},
		{"DestroyUnderTraffic", testDestroyUnderTraffic},
		{"SendSurvivesClose", testSendSurvivesClose},
		{"Delivery", testDelivery},
	} {
		(&suite{T: t, Config: config}).run(test.name, test.run)
	}
}
