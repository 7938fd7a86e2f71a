package auto_test

import (
	"context"
	"fmt"
	"log"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/testcert"
)

// A server sees who its client is before it accepts.
func ExampleDriver_tls() {
	// A *tls.Config with Certificates, RootCAs, ClientCAs, and ClientAuth set to tls.RequireAndVerifyClientCert.
	config := testcert.New().Config("billing")
	p, err := endpoint.Open(auto.Driver{TLS: config}, endpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()
	ln, err := p.Listen("127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	client, err := p.NewEndpoint()
	if err != nil {
		log.Fatal(err)
	}
	client.Connect(ln.Addr().String(), cm.Params{})

	ep, err := ln.GetRequest(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("a request from", ep.TLS().VerifiedChains[0][0].Subject.CommonName)
	// Output: a request from billing
}
