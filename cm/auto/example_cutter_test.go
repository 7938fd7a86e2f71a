package auto_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"

	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet"
)

// The wire is cut in the middle of a request, and neither the handler nor the client notices.
func ExampleCutter() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	var cutter auto.Cutter
	server, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	check(err)
	defer server.Close()
	client, err := endpoint.Open(auto.Driver{Cutter: &cutter}, endpoint.Config{})
	check(err)
	defer client.Close()

	ln, err := rdmanet.Listen(server, "localhost:0")
	check(err)
	service := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		cutter.Cut()
		_, _ = io.WriteString(w, "the whole answer")
	})}
	go func() { _ = service.Serve(ln) }()
	defer service.Close()

	web := http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return rdmanet.Dial(ctx, client, addr) },
	}}
	defer web.CloseIdleConnections()
	response, err := web.Get("http://" + ln.Addr().String())
	check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	fmt.Println(string(body), err)
	// Output: the whole answer <nil>
}
