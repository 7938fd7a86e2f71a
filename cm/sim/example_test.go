package sim_test

import (
	"context"
	"fmt"
	"log"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
)

// Two providers on one fabric act like two hosts. Sim has InfiniBand's limits, so it
// shows here what would fail on a NIC.
func Example() {
	fabric := sim.NewFabric(sim.Config{})
	server, err := endpoint.Open(fabric, endpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	client, err := endpoint.Open(fabric, endpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	if _, err := server.Listen("db:7471"); err != nil {
		log.Fatal(err)
	}

	_, err = client.Dial(context.Background(), "db:7471", cm.Params{PrivateData: make([]byte, 100)})
	fmt.Println(err)
	_, err = client.Dial(context.Background(), "cache:7471", cm.Params{})
	fmt.Println(err)
	fmt.Println(fabric.Violations())
	// Output:
	// connect sim db:7471: limit exceeded: private data is 100 bytes, and the transport carries at most 56
	// connect sim cache:7471: connection refused: nobody listens there
	// []
}
