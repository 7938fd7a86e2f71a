// Command probe takes one measurement for which wvsim has no command, and prints it as wvsim
// would, in a JSON array of one row. Its server is in the same process, unless it is given that of
// another:
//
//	probe -net yamux -work cycles -n 30000
//	probe -net iwarp -work grpc -conns 16 -serve   # serves until its input ends
//	probe -net iwarp -work grpc -conns 16 -connect ADDR
//	probe -net tcp -work grpc -tls DIR             # with mutual TLS
//
// The networks are those of package named through rdmanet, tcp and unix through Go's net, and
// the streams of yamux and smux on one TCP connection. The works are listed in this file.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net"
	"os"
	"time"

	"github.com/wv/wv/internal/child"
	"github.com/wv/wv/internal/meter"
)

// probe is the settings of a measurement, which its client and server share.
type probe struct {
	meter.Conns
	network
	n    int
	addr string // the server's, or for a relay what is behind it
}

// figures are what a measurement gives, by name.
type figures map[string]float64

// work is the two sides of a measurement. Its serve starts a server that ends with the process.
// One that has none makes both ends of its connections itself.
type work struct {
	measure func(probe) (figures, error)
	serve   func(probe) net.Addr
}

var works = map[string]work{
	"trips":      {measureConns, serveEach(answer)},
	"stream":     {measureConns, serveEach(answer)},
	"buffered":   {measureConns, serveEach(answerBuffered)},
	"copy":       {measureConns, serveEach(answerByCopy)},
	"paced":      {measurePaced, serveEach(answerPaced)},
	"dial":       {measureDials, serveEach(answer)},
	"cycles":     {measureCycles, serveEach(answer)},
	"http":       {measureHTTP, serveHTTP},
	"grpc":       {measureGRPC, serveGRPC},
	"calls":      {measureCalls, serveCalls},
	"granted":    {measureGrantCalls, serveGrantCalls},
	"crowd":      {measureCrowd, serveCrowd},
	"neighbours": {measureNeighbours, serveNeighbours},
	"idle-read":  {measure: idleConns},
	"idle-recv":  {measure: idleEndpoints},
	"idle-pool":  {measure: idlePool},
	"relay":      {serve: serveRelay},
}

func main() {
	var p probe
	networkName := flag.String("net", "tcp", "the network")
	workName := flag.String("work", "trips", "what to measure")
	flag.IntVar(&p.Size, "size", 64, "`bytes` in a Write or a body")
	flag.IntVar(&p.Count, "conns", 1, "connections or callers that work at once")
	flag.IntVar(&p.n, "n", 10_000, "cycles, or connections that stay open")
	flag.DurationVar(&p.Duration, "duration", 400*time.Millisecond, "time to measure or to be idle, or what a relay adds to a round trip")
	flag.StringVar(&p.addr, "connect", "", "the server's `address`")
	certificates := flag.String("tls", "", "use mutual TLS, with certificates in this `directory`, which are made if it has none")
	serve := flag.Bool("serve", false, "be the server")
	flag.Parse()
	w := works[*workName]
	if *serve && w.serve == nil || !*serve && w.measure == nil || flag.NArg() > 0 || min(p.Size, p.Count, p.n) < 1 {
		log.Fatalf("wrong usage: %q", os.Args)
	}
	p.Stream = *workName == "stream" || *workName == "buffered" || *workName == "copy"
	p.network = openNetwork(*networkName, loadTLS(*certificates))

	if *serve {
		child.Announce(os.Stdout, w.serve(p))
		orphaned, _ := child.Orders(context.Background())
		<-orphaned.Done()
		return
	}
	if p.addr == "" && w.serve != nil {
		p.addr = w.serve(p).String()
	}
	check(json.NewEncoder(os.Stdout).Encode([]figures{must(w.measure(p))}))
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
