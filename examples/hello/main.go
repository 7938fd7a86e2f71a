// Command hello connects a client to a server and sends one message.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

func server(ctx context.Context, ln *endpoint.Listener) error {
	ep, err := ln.GetRequest(ctx)
	if err != nil {
		return err
	}
	defer ep.Free()

	buf := make([]byte, 64)
	recv := ep.Recv(buf) // returns at once, and completes when a message has come
	if err := irp.WaitAll(ctx, ep.Accept(cm.Params{}), recv); err != nil {
		return err
	}
	fmt.Printf("received %q\n", buf[:recv.N()])
	return nil
}

func client(ctx context.Context, p *endpoint.Provider, addr string) error {
	ep, err := p.Dial(ctx, addr, cm.Params{})
	if err != nil {
		return err
	}
	defer ep.Free()
	return irp.WaitAll(ctx, ep.Send([]byte("hello")), ep.Flush()) // Flush waits until the server has it
}

func main() {
	p, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	check(err)
	defer p.Close()
	ln, err := p.Listen("127.0.0.1:0")
	check(err)

	served := make(chan error)
	go func() { served <- server(context.Background(), ln) }()
	check(client(context.Background(), p, ln.Addr().String()))
	check(<-served)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
