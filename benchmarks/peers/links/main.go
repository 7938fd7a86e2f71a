// Command links takes one measurement of mux over iwarp between two processes, and prints it in JSON.
//
//	links -n CYCLES cycles             the cycles of "wvsim bench"
//	links -n CONNECTIONS crowd         the time and memory of that many live connections, and of Close
//	links -n MILLISECONDS neighbours   small round trips beside stalled connections and a bulk sender
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/tools/load"
	"github.com/wv/wv/internal/tools/perf"
)

const anyPort = "127.0.0.1:0"

var driver = mux.Driver{Over: iwarp.Driver{}}

// figures are what a measurement gives, by name.
type figures map[string]float64

func main() {
	n := flag.Int("n", 100_000, "cycles, connections or milliseconds")
	flag.Parse()
	ctx := context.Background()
	switch job := flag.Arg(0); job {
	case "cycles":
		against("serve-cycles", func(addr string) figures {
			bench := load.Bench{Driver: driver, Cycles: int64(*n), InFlight: 64, Connect: addr}
			return figures{"per_second": must(bench.Run(ctx, new(atomic.Int64))).PerSecond()}
		})
	case "crowd":
		against("serve-crowd", func(addr string) figures { return crowd(ctx, addr, *n) })
	case "neighbours":
		against("serve-neighbours", func(addr string) figures { return neighbours(ctx, addr, time.Duration(*n)*time.Millisecond) })
	case "serve-cycles":
		serve(perf.UntilOrphaned(ctx), answerCycle)
	case "serve-crowd":
		serve(perf.UntilOrphaned(ctx), joinCrowd())
	case "serve-neighbours":
		serve(perf.UntilOrphaned(ctx), playNeighbour)
	default:
		log.Fatalf("unknown measurement %q", job)
	}
}

// against measures with a server in a second process.
func against(job string, measure func(addr string) figures) {
	server := must(perf.StartChild(job))
	result := measure(server.Addr)
	check(server.Stop())
	check(json.NewEncoder(os.Stdout).Encode([]figures{result}))
}

// serve gives each request to answer, until ctx ends.
func serve(ctx context.Context, answer func(context.Context, *endpoint.Endpoint)) {
	p := must(endpoint.Open(driver, endpoint.Config{}))
	ln := must(p.Listen(anyPort))
	fmt.Println("listening on", ln.Addr()) // for the parent
	for ep, err := ln.GetRequest(ctx); err == nil; ep, err = ln.GetRequest(ctx) {
		answer(ctx, ep)
	}
	check(load.CloseServer(p))
}

// answerCycle does what the server within "wvsim bench" does: it accepts with the request's private
// data, and frees the endpoint once the client has.
func answerCycle(_ context.Context, ep *endpoint.Endpoint) {
	ep.Accept(cm.Params{PrivateData: ep.PrivateData()})
	ep.NotifyDisconnect().OnComplete(func(error) { ep.Free() })
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
