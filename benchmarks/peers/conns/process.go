package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/wv/wv/internal/tools/perf"
)

// dialer connects to the server of this measurement.
type dialer func() (net.Conn, error)

// work is the two sides of a measurement. Its serve returns once ctx has ended, the listener
// is closed and the client has gone.
type work struct {
	measure func(o options, dial dialer) (figure float64, _ error)
	serve   func(ctx context.Context, o options, ln net.Listener) error
}

var works = map[string]work{
	"trips":     {measureTrips, serveEcho},
	"stream":    {measureStream, serveStream},
	"copy":      {measureStream, serveCopy},
	"dial":      {measureDial, serveEcho},
	"http":      {measureHTTP, serveHTTP},
	"grpc":      {measureGRPC, serveGRPC},
	"idle":      idleWork{}.work(),
	"idle-read": idleWork{reading: true}.work(),
}

// runClient starts the other processes, and prints the figure.
func runClient(o options) (err error) {
	server, err := startChild("-role", "server")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	addr := server.Addr
	if o.relay > 0 {
		relay, failed := startChild("-role", "relay", "-target", addr)
		if failed != nil {
			return failed
		}
		defer func() { err = errors.Join(err, relay.Stop()) }()
		addr = relay.Addr
	}
	n, err := networks[o.network]()
	if err != nil {
		return err
	}
	figure, err := works[o.work].measure(o, func() (net.Conn, error) { return n.dial(context.Background(), addr) })
	if err == nil {
		fmt.Printf("%.1f\n", figure)
	}
	return errors.Join(err, n.close())
}

// startChild runs this program again, with more flags after its own.
func startChild(flags ...string) (*perf.Child, error) {
	return perf.StartChild(slices.Concat(os.Args[1:], flags)...)
}

func runServer(o options) error {
	n, err := networks[o.network]()
	if err != nil {
		return err
	}
	return errors.Join(serveParent(o, n, works[o.work].serve), n.close())
}

// serveParent tells the parent process where it listens, and serves until that stops it.
func serveParent(o options, n network, serve func(context.Context, options, net.Listener) error) error {
	ln, err := n.listen()
	if err != nil {
		return err
	}
	ctx := perf.UntilOrphaned(context.Background())
	context.AfterFunc(ctx, func() { _ = ln.Close() })
	fmt.Println("listening on", ln.Addr())
	err = serve(ctx, o, ln)
	if ctx.Err() != nil && errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

// acceptAll gives each connection a goroutine, until Accept fails. A connection is closed
// when handle returns, so the client is the one to report its failure.
func acceptAll(ln net.Listener, handle func(net.Conn) error) error {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	for {
		conn, err := ln.Accept()
		if err != nil {
			return err
		}
		handlers.Go(func() {
			defer conn.Close()
			_ = handle(conn)
		})
	}
}
