package iwarp_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
)

// A restart with no gap in service. The two servers would be two processes.
func ExampleListenConfig() {
	ctx := context.Background()
	driver := iwarp.Driver{ListenConfig: &iwarp.ListenConfig{Control: iwarp.ReusePort}}
	// Or, for the socket that systemd passes:
	//	&iwarp.ListenConfig{Inherited: []*os.File{os.NewFile(3, "listener")}}

	serve := func(name, addr string) (*endpoint.Provider, string) {
		p, err := endpoint.Open(driver, endpoint.Config{})
		if err != nil {
			log.Fatal(err)
		}
		ln, err := p.Listen(addr)
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			for {
				ep, err := ln.GetRequest(ctx)
				if err != nil {
					return // Shutdown has closed the listener.
				}
				ep.Accept(cm.Params{PrivateData: []byte(name)})
				ep.NotifyDisconnect().OnComplete(func(error) { ep.Free() })
			}
		}()
		return p, ln.Addr().String()
	}

	client, err := endpoint.Open(iwarp.Driver{}, endpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	visit := func(addr string) {
		ep, err := client.Dial(ctx, addr, cm.Params{})
		if errors.Is(err, cm.ErrRefused) { // No application has seen the request.
			ep, err = client.Dial(ctx, addr, cm.Params{})
		}
		if err != nil {
			log.Fatal(err)
		}
		defer ep.Free()
		fmt.Printf("served by the %s server\n", ep.PrivateData())
	}

	old, addr := serve("old", "127.0.0.1:0")
	visit(addr)
	next, _ := serve("new", addr) // The new server listens first,
	defer next.Close()
	if err := old.Shutdown(ctx); err != nil { // and then the old one lets its connections finish.
		log.Fatal(err)
	}
	visit(addr)
	// Output:
	// served by the old server
	// served by the new server
}
