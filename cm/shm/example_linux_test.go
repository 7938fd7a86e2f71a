package shm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/shm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// The two providers could as well be in two processes.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	server, err := endpoint.Open(shm.Driver{}, endpoint.Config{})
	check(err)
	defer server.Close()
	client, err := endpoint.Open(shm.Driver{}, endpoint.Config{})
	check(err)
	defer client.Close()

	ln, err := server.Listen("localhost:0")
	check(err)
	active, err := client.NewEndpoint()
	check(err)
	defer active.Free()
	connect := active.Connect(ln.Addr().String(), cm.Params{})
	passive, err := ln.GetRequest(ctx)
	check(err)
	defer passive.Free()
	check(irp.WaitAll(ctx, passive.Accept(cm.Params{}), connect))

	buf := make([]byte, 64)
	recv := passive.Recv(buf)
	check(irp.WaitAll(ctx, active.Send([]byte("hello")), recv))
	fmt.Printf("%s over %s\n", buf[:recv.N()], passive.LocalAddr().Network())
	// Output: hello over shm
}
