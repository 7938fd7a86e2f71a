// Command probe takes one measurement of wv, and prints it.
//
//	probe -n CYCLES TRANSPORT-MODE   cycles per second, and this process's allocations per cycle
//	probe -n CONNECTIONS idle-iwarp  bytes for one end of an idle connection
//	probe -n CONNECTIONS idle-net    the same for Go's net
//
// The cycles are those of "wvsim bench". On shm the server is a second process.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/wv/wv/cm/shm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/tools/load"
)

const anyPort = "127.0.0.1:0"

func main() {
	n := flag.Int("n", 10_000, "cycles or connections")
	flag.Parse()
	switch job := flag.Arg(0); job {
	case "idle-iwarp":
		idleIwarp(*n)
	case "idle-net":
		idleNet(*n)
	case "serve-shm":
		serveShm()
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
		server := exec.Command(must(os.Executable()), "serve-shm")
		server.Stderr = os.Stderr
		stdin, stdout := must(server.StdinPipe()), must(server.StdoutPipe())
		check(server.Start())
		defer func() {
			check(stdin.Close())
			check(server.Wait())
		}()
		bench.Connect = strings.TrimSpace(must(bufio.NewReader(stdout).ReadString('\n')))
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r := must(bench.Run(context.Background(), new(atomic.Int64)))
	runtime.ReadMemStats(&after)
	fmt.Printf("%.0f %.2f\n", r.PerSecond(), float64(after.Mallocs-before.Mallocs)/float64(n))
}

// serveShm prints its address, and acts as "wvsim serve" until its input ends.
func serveShm() {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	must(load.Serve(ctx, shm.Driver{}, endpoint.Config{}, anyPort, func(a net.Addr) { fmt.Println(a) }))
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
