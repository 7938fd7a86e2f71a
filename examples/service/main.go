// Command service is the program of docs/service.md. It starts a server, makes a call with a
// deadline, and drains the server.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	server, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	if err != nil {
		return err
	}
	defer server.Close()
	ln, err := server.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	stopping, stop := context.WithCancel(context.Background()) // or signal.NotifyContext
	served := make(chan error)
	go func() {
		served <- serve(stopping, server, ln, func(ep *endpoint.Endpoint) error { return answer(ep, greet) })
	}()
	err = askForAGreeting(ln.Addr().String())
	stop()
	return errors.Join(err, <-served)
}

func greet(_ context.Context, name string) ([]byte, error) { return []byte("hello, " + name), nil }

func askForAGreeting(addr string) error {
	client, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	if err != nil {
		return err
	}
	defer client.Close()
	room, err := client.Alloc(1<<20, cm.Local)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	var result []byte
	err = retry(ctx, func() (err error) {
		result, err = call(ctx, client, addr, "world", room)
		return err
	})
	if err == nil {
		fmt.Printf("%s\n", result)
	}
	return err
}
