package endpoint_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A client sends one message.
func Example() {
	ctx := context.Background()
	p, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	check(err)
	defer p.Close()
	ln, err := p.Listen("127.0.0.1:0")
	check(err)

	go func() {
		ep, err := p.Dial(ctx, ln.Addr().String(), cm.Params{})
		check(err)
		defer ep.Free()
		check(ep.Send([]byte("hello")).Wait(ctx))
	}()

	ep, err := ln.GetRequest(ctx)
	check(err)
	defer ep.Free()
	b := make([]byte, 64)
	recv := ep.Recv(b) // before Accept, so that the first message finds it
	check(irp.WaitAll(ctx, ep.Accept(cm.Params{}), recv))
	fmt.Printf("%s\n", b[:recv.N()])
	check(ep.NotifyDisconnect().Wait(ctx))
	// Output: hello
}

// The server offers memory in its private data, and the client reads it.
func ExampleEndpoint_Read() {
	ctx := context.Background()
	p, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	check(err)
	defer p.Close()
	ln, err := p.Listen("127.0.0.1:0")
	check(err)
	client, err := p.NewEndpoint()
	check(err)
	defer client.Free()
	connect := client.Connect(ln.Addr().String(), cm.Params{})

	region, err := p.Register([]byte("shared bytes"), cm.RemoteRead)
	check(err)
	defer region.Close()
	offer, err := region.Remote().MarshalBinary()
	check(err)
	server, err := ln.GetRequest(ctx)
	check(err)
	defer server.Free()
	check(irp.WaitAll(ctx, server.Accept(cm.Params{PrivateData: offer}), connect))

	var remote cm.Remote
	check(remote.UnmarshalBinary(client.PrivateData()))
	b := make([]byte, 5)
	check(client.Read(b, remote.Slice(7, 12)).Wait(ctx))
	fmt.Printf("%s\n", b)
	// Output: bytes
}

// Free is safe at any moment, also with a Connect under way.
func ExampleEndpoint_Free() {
	p, err := endpoint.Open(sim.NewFabric(sim.Config{DeviceDelay: time.Millisecond}), endpoint.Config{})
	check(err)
	defer p.Close()
	ln, err := p.Listen("127.0.0.1:7471")
	check(err)
	ep, err := p.NewEndpoint()
	check(err)

	connect := ep.Connect(ln.Addr().String(), cm.Params{})
	ep.Free()
	fmt.Println(connect.Err())
	// Output: connect sim 127.0.0.1:7471: use of closed network connection
}
