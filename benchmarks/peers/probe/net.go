package main

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/wv/wv/internal/tools/perf"
)

// netTest reads the arguments MEASURE SIZE CONNECTIONS.
func netTest(args []string) perf.Test {
	return perf.Test{Op: perf.Conn, Stream: args[0] == "bandwidth", Size: must(strconv.Atoi(args[1])), Connections: must(strconv.Atoi(args[2]))}
}

// measureNet runs the loops of "wvsim perf --op conn" on Go's TCP connections, and prints
// the fields of that command's JSON which the comparison needs.
func measureNet(args []string, duration time.Duration) {
	server := must(perf.StartChild(append([]string{"serve-net"}, args...)...))
	t := netTest(args)
	t.Duration = duration
	r := must(perf.RunConns(t, func() (net.Conn, error) { return net.Dial("tcp", server.Addr) }))
	check(server.Stop())
	fmt.Printf(`[{"per_second": %f, "p99_us": %f}]`+"\n", r.PerSecond(), r.P99.Seconds()*1e6)
}

// serveNet gives each connection a goroutine, until the parent stops it.
func serveNet(args []string) {
	t, ln := netTest(args), must(net.Listen("tcp", anyPort))
	context.AfterFunc(perf.UntilOrphaned(context.Background()), func() { _ = ln.Close() })
	announce(ln.Addr())
	var clients sync.WaitGroup
	defer clients.Wait()
	for {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		clients.Go(func() {
			defer conn.Close()
			_ = perf.ServeConn(t, conn) // The client reports a failure.
		})
	}
}
