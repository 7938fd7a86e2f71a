package mux_test

import (
	"context"
	"fmt"
	"log"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/endpoint"
)

// A thousand connections share one TCP connection.
func Example() {
	ctx := context.Background()
	p, err := endpoint.Open(mux.Driver{Over: iwarp.Driver{}}, endpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	l, err := p.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		for ep, err := l.GetRequest(ctx); err == nil; ep, err = l.GetRequest(ctx) {
			ep.Accept(cm.Params{})
		}
	}()

	sockets := map[string]bool{}
	for range 1000 {
		ep, err := p.Dial(ctx, l.Addr().String(), cm.Params{})
		if err != nil {
			log.Fatal(err)
		}
		sockets[ep.LocalAddr().String()] = true
	}
	fmt.Println(p.Stats().Connects, "connections on", len(sockets), "socket")
	// Output: 1000 connections on 1 socket
}
