package endpointtest_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/endpointtest"
)

// greet is the service under test. It greets each client until l is closed.
func greet(ctx context.Context, l *endpoint.Listener) {
	for {
		ep, err := l.GetRequest(ctx)
		if err != nil {
			return
		}
		go func() {
			defer ep.Free() // if the next line's failure skipped this, the test would fail
			if ep.Accept(cm.Params{PrivateData: []byte("hello")}).Wait(ctx) == nil {
				_ = ep.NotifyDisconnect().Wait(ctx)
			}
		}()
	}
}

// The server's NIC fails one Accept. The service must carry on, and leak nothing.
func Example() {
	t := new(trial) // stands for a test's *testing.T
	defer func() { fmt.Println("leaks:", t.end()) }()
	ctx := context.Background()

	fabric := endpointtest.Fabric(t, sim.Config{})
	nic := fabric.NewDevice()
	server := endpointtest.Open(t, nic, endpoint.Config{})
	client := endpointtest.Open(t, fabric, endpoint.Config{})
	l := must(server.Listen("greeter:7471"))
	defer l.Close()
	go greet(ctx, l)

	nic.Fail(sim.Accept, errors.New("out of queue pairs")).Once()
	_, err := client.Dial(ctx, "greeter:7471", cm.Params{})
	fmt.Println(err)

	ep := must(client.Dial(ctx, "greeter:7471", cm.Params{}))
	defer ep.Free()
	fmt.Printf("%.5s\n", ep.PrivateData())
	// Output:
	// connect sim greeter:7471: rejected by the peer
	// hello
	// leaks: []
}
