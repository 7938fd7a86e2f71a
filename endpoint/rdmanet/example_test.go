package rdmanet_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"

	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet"
)

// Serve net/http, and fetch a page.
func Example() {
	p, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	ln, err := rdmanet.Listen(p, "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "hello over wv")
	})}
	go func() { _ = server.Serve(ln) }()
	defer server.Close()

	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			return rdmanet.Dial(ctx, p, addr)
		},
	}}
	response, err := client.Get("http://" + ln.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(body))
	// Output: hello over wv
}

// Turn a client away during the handshake, and tell it why.
func ExampleListenConfig() {
	p, err := endpoint.Open(sim.NewFabric(sim.Config{}), endpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	config := rdmanet.ListenConfig{Check: func(_ context.Context, _ net.Addr, data []byte) ([]byte, bool) {
		return []byte("this is shard 7"), string(data) == "shard 7"
	}}
	ln, err := config.Listen(p, "127.0.0.1:7471")
	if err != nil {
		log.Fatal(err)
	}
	defer ln.Close()

	dialer := rdmanet.Dialer{PrivateData: []byte("shard 3")}
	_, err = dialer.Dial(context.Background(), p, "127.0.0.1:7471")
	fmt.Println(err)
	// Output: dial sim 127.0.0.1:7471: rejected by the peer: "this is shard 7"
}
