package auto_test

import (
	"context"
	"fmt"
	"log"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
)

// Only the first connection to an address makes a socket.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	server, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	check(err)
	defer server.Close()
	client, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	check(err)
	defer client.Close()

	ln, err := server.Listen("localhost:0")
	check(err)
	for range 100 {
		active, err := client.NewEndpoint()
		check(err)
		connect := active.Connect(ln.Addr().String(), cm.Params{})
		passive, err := ln.GetRequest(ctx)
		check(err)
		check(passive.Accept(cm.Params{}).Wait(ctx))
		check(connect.Wait(ctx))
	}
	fmt.Println(server.Stats().Endpoints, "connections on", client.Stats().Links.Open, "link")
	// Output: 100 connections on 1 link
}
