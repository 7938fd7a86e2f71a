// Command nvme serves a RAM disk by NVMe over Fabrics, to Linux's stock host or any other:
//
//	nvme -listen 192.0.2.1:4420 -nqn nqn.2014-08.org.example:ramdisk
//
// A host that has an iWARP device, such as siw, then attaches it with nvme-cli:
//
//	modprobe nvme-rdma
//	nvme connect -t rdma -a 192.0.2.1 -s 4420 -n nqn.2014-08.org.example:ramdisk
//
// For a host on RoCE or InfiniBand, build with -tags rdma and add -transport rdmacm. The disk
// and 8.5 MiB for each queue then count against ulimit -l.
//
// There is no discovery and no authentication: whoever reaches the address and knows the name
// has the whole disk. Its contents end with the program. If you start it again under a host, that
// host's commands for the old disk fail, and it finds a new and empty one.
//
// The use of wv is in queue.go and target.go. The other files are NVMe's own rules.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"syscall"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/endpoint"
)

type options struct {
	transport   named.Driver
	listen, nqn string
	mebibytes   int
}

func main() {
	var o options
	flag.TextVar(&o.transport, "transport", o.transport, named.Usage)
	flag.StringVar(&o.listen, "listen", "127.0.0.1:4420", "the `address` at which hosts connect")
	flag.StringVar(&o.nqn, "nqn", "nqn.2014-08.org.example:ramdisk", "the `name` that hosts ask for")
	flag.IntVar(&o.mebibytes, "size", 64, "the disk's size in `MiB`")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "nvme: unexpected argument %q\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, slog.Default())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "nvme:", err)
		os.Exit(1)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, o options, log *slog.Logger) (err error) {
	switch {
	case o.nqn == "" || len(o.nqn) > maxNQN:
		return fmt.Errorf("-nqn has %d bytes, want 1 to %d", len(o.nqn), maxNQN)
	case o.mebibytes < 1 || o.mebibytes > math.MaxInt>>20:
		return fmt.Errorf("-size is %d, want a number of MiB from 1 to what memory holds", o.mebibytes)
	}
	var driver cm.Driver = o.transport
	if o.transport.String() == "iwarp" {
		// Unanswered, a host that runs iwpmd would wait 10 seconds for each queue.
		driver = iwarp.Driver{PortMapper: true}
	}
	// MaxEndpoints bounds the queues' memory, and -size the rest.
	p, err := endpoint.Open(driver, endpoint.Config{MaxEndpoints: maxConnections, MaxRegistered: math.MaxInt64, Logger: log})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	memory, err := p.Alloc(o.mebibytes<<20, cm.Local)
	if err != nil {
		return fmt.Errorf("a disk of %d MiB: %w", o.mebibytes, err)
	}
	defer memory.Close()
	ln, err := p.Listen(o.listen)
	if err != nil {
		return err
	}
	defer ln.Close()
	log.Info("listening", "addr", ln.Addr(), "transport", o.transport, "nqn", o.nqn, "MiB", o.mebibytes)
	return newTarget(p, o.nqn, newDisk(memory.Bytes()), log).serve(ctx, ln)
}
