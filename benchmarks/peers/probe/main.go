// Command probe takes one measurement of wv or of a rival, and prints it.
//
//	probe -n CYCLES TRANSPORT-MODE   cycles per second, and this process's allocations per cycle
//	probe -n CONNECTIONS idle-iwarp  bytes for one end of an idle connection
//	probe -n CONNECTIONS idle-net    the same for Go's net
//	probe -n CONNECTIONS idle-pool   the same for iwarp, with one receive pool for all
//	probe -n MILLISECONDS net latency|bandwidth SIZE CONNECTIONS
//	                                 transfers on Go's net between two processes, in JSON
//	probe -n ITERATIONS ucx TLS TEST [OPTION...]
//	                                 operations per second of a test of ucx_perftest
//
// The cycles are those of "wvsim bench". On shm the server is a second process.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm/shm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/tools/load"
	"github.com/wv/wv/internal/tools/perf"
)

const anyPort = "127.0.0.1:0"

func main() {
	n := flag.Int("n", 10_000, "cycles, connections, milliseconds or iterations")
	flag.Parse()
	switch job := flag.Arg(0); job {
	case "idle-iwarp":
		idleIwarp(*n)
	case "idle-net":
		idleNet(*n)
	case "idle-pool":
		idlePool(*n)
	case "net":
		measureNet(flag.Args()[1:], time.Duration(*n)*time.Millisecond)
	case "ucx":
		measureUCX(flag.Arg(1), flag.Args()[2:], *n)
	case "serve-net":
		serveNet(flag.Args()[1:])
	case "serve-shm":
		must(load.Serve(perf.UntilOrphaned(context.Background()), shm.Driver{}, endpoint.Config{}, anyPort, announce))
	default:
		name, mode, _ := strings.Cut(job, "-")
		i := slices.IndexFunc(load.Transports, func(t load.Transport) bool { return t.Name == name })
		if i < 0 || mode != "sync" && mode != "async" {
			log.Fatalf("unknown measurement %q", job)
		}
		cycles(load.Transports[i], mode == "sync", *n)
	}
}

func cycles(t load.Transport, sync bool, n int) {
	bench := load.Bench{Driver: t.Driver(load.Options{}), Config: endpoint.Config{Sync: sync}, Cycles: int64(n), InFlight: 64}
	if t.Name == "shm" {
		server := must(perf.StartChild("serve-shm"))
		defer func() { check(server.Stop()) }()
		bench.Connect = server.Addr
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r := must(bench.Run(context.Background(), new(atomic.Int64)))
	runtime.ReadMemStats(&after)
	fmt.Printf("%.0f %.2f\n", r.PerSecond(), float64(after.Mallocs-before.Mallocs)/float64(n))
}

// announce tells the parent where its server listens.
func announce(addr net.Addr) { fmt.Println("listening on", addr) }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
