// Command conns takes one measurement of a net.Conn between two processes, and prints the
// figure. It starts its own server. The networks differ only in Dial and Listen.
//
//	conns -net iwarp -work trips -size 64 -conns 50 -ms 400
//	conns -net tcp -work stream -size 1048576 -relay 2ms
//	conns -net shm -work grpc -conns 16 -cpuprofile cpu
//
// The networks are iwarp and shm through rdmanet, and tcp and unix through Go's net.
// The works, with their figures, are:
//
//	trips      round trips per second
//	stream     Writes per second, to a server that reads 64 KiB or more at a time
//	copy       the same, to a server that reads by io.Copy
//	dial       cycles of Dial, one exchange and Close per second
//	http       POSTs per second, echoed over HTTP/1.1 with a connection for each caller
//	grpc       unary calls per second, echoed over one connection for all callers
//	idle       bytes of heap for an idle end after one exchange, with no Read pending
//	idle-read  the same with a blocked Read
//
// A rate is taken after a warm-up of a quarter of -ms, and its time ends when the server has
// confirmed every byte. The heap is that of the heavier end, after -ms of idleness.
//
// The exit status is 1 if the measurement fails, and 2 for wrong usage.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/pprof"
	"time"

	"github.com/wv/wv/internal/tools/perf"
)

// options are the same in all the processes of a measurement, apart from role and target.
type options struct {
	network, work   string
	size, conns     int
	duration, relay time.Duration
	profile         string
	role, target    string
}

var roles = map[string]func(options) error{"client": runClient, "server": runServer, "relay": runRelay}

func main() {
	var o options
	flag.StringVar(&o.network, "net", "iwarp", "iwarp, shm, tcp or unix")
	flag.StringVar(&o.work, "work", "trips", "trips, stream, copy, dial, http, grpc, idle or idle-read")
	flag.IntVar(&o.size, "size", 64, "`bytes` in a Write or a body")
	flag.IntVar(&o.conns, "conns", 1, "connections, or callers of dial, http and grpc")
	millis := flag.Int("ms", 400, "`milliseconds` to measure")
	flag.DurationVar(&o.relay, "relay", 0, "go through a relay process that adds this `time` to the round trip")
	flag.StringVar(&o.profile, "cpuprofile", "", "write CPU profiles to `prefix`.client, prefix.server and prefix.relay")
	flag.StringVar(&o.role, "role", "client", "for this program's own use: client, server or relay")
	flag.StringVar(&o.target, "target", "", "for this program's own use: the `address` behind the relay")
	flag.Parse()
	o.duration = time.Duration(*millis) * time.Millisecond
	if flag.NArg() > 0 {
		exit(2, fmt.Errorf("unexpected argument %q", flag.Arg(0)))
	}
	exit(2, o.check())

	// The loops wait without deadlines, so that they pay for none. This bounds them all.
	limit := 2*o.duration + 30*time.Second
	time.AfterFunc(limit, func() {
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1) // The failure is reported either way.
		exit(1, fmt.Errorf("the %s has not finished after %v", o.role, limit))
	})
	exit(1, o.run())
}

func exit(status int, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "conns:", err)
		os.Exit(status)
	}
}

func (o options) check() error {
	switch {
	case networks[o.network] == nil:
		return fmt.Errorf("unknown network %q", o.network)
	case works[o.work].measure == nil:
		return fmt.Errorf("unknown work %q", o.work)
	case roles[o.role] == nil:
		return fmt.Errorf("unknown role %q", o.role)
	case o.size < 1 || o.size > perf.MaxSize:
		return fmt.Errorf("-size must be from 1 to %d", perf.MaxSize)
	case o.conns < 1 || o.conns > perf.MaxConnections:
		return fmt.Errorf("-conns must be from 1 to %d", perf.MaxConnections)
	case o.duration <= 0 || o.relay < 0:
		return errors.New("-ms must be positive, and -relay must not be negative")
	case o.relay > 0 && o.network != "iwarp" && o.network != "tcp":
		return errors.New("the relay carries only iwarp and tcp")
	}
	return nil
}

// run plays this process's role, under the profiler if that is wanted.
func (o options) run() error {
	if o.profile == "" {
		return roles[o.role](o)
	}
	file, err := os.Create(o.profile + "." + o.role)
	if err != nil {
		return err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return errors.Join(err, file.Close())
	}
	err = roles[o.role](o)
	pprof.StopCPUProfile()
	return errors.Join(err, file.Close())
}
