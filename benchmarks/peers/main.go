// Command peers runs wvsim beside what a programmer might pick instead of wv, prints a
// Markdown table, and can draw the README's charts. Run it in its own directory:
//
//	go run .                        connection rates
//	go run . -data                  the data path
//	go run . -conn                  rdmanet beside TCP and Unix sockets
//	go run . -rows sim,shm -runs 9  some rows; * stands for any text
//	go run . -data -rows 'auto*'    one transport's rows of the data path
//	go run . -chart rates.svg       also draw a chart, of connection rates or with -data
//	go run . -smoke                 everything once at tiny sizes
//
// Each figure is a median. The runs are interleaved, and each has new processes in a new network
// namespace, so that it inherits no TIME_WAIT sockets. That needs Linux, root, and Debian's gcc,
// iproute2 and libfabric-dev. The rivals that are written in Go are in ./probe and ./pools.
//
// Debian's ucx-utils has the ucx_perftest that -data needs, and conda-forge has a newer one:
//
//	micromamba create -y -p ~/.cache/wv/ucx -c conda-forge ucx
//	go run . -data -ucx ~/.cache/wv/ucx/bin/ucx_perftest
//
// The exit status is 1 if a measurement fails, and 2 for wrong usage. A missed target
// shows only in the table.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
)

func main() {
	var r runner
	data := flag.Bool("data", false, "measure the data path, in place of connection rates")
	conn := flag.Bool("conn", false, "measure rdmanet's net.Conn, in place of connection rates")
	flag.StringVar(&r.ucx, "ucx", "ucx_perftest", "UCX's `program` for -data")
	names := flag.String("rows", "all", "rows to measure, separated by commas, with * for any text: "+rowNames(rateRows)+"\nwith -data: "+rowNames(dataRows)+"\nwith -conn: "+rowNames(connRows))
	rounds := flag.Int("runs", 5, "runs of each measurement")
	flag.BoolVar(&r.smoke, "smoke", false, "run everything once at tiny sizes")
	chart := flag.String("chart", "", "SVG `file` in which to draw connection rates or the data path")
	flag.Parse()
	from, panels := rateRows, ratePanels
	switch {
	case flag.NArg() > 0 || *data && *conn || *rounds < 1:
		exit(2, errors.New("want only flags, at most one of -data and -conn, and at least 1 run"))
	case *data:
		from, panels = dataRows, dataPanels
	case *conn:
		from, panels = connRows, nil
	case r.smoke:
		from = slices.Concat(rateRows, dataRows, connRows)
	}
	rows, err := selectRows(from, *names)
	exit(2, errors.Join(err, checkChart(*chart, panels, rows)))
	if r.smoke {
		*rounds = 1
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	all, err := r.measureAll(ctx, rows, *rounds)
	exit(1, err)
	fmt.Println(table(rows, all, r.smoke))
	if r.smoke {
		fmt.Println("A smoke run: the sizes are tiny, and the figures mean nothing.")
	} else {
		fmt.Printf("Medians and ranges of %d interleaved runs on %s/%s with %d CPUs and %s.\n", *rounds, runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())
	}
	if *data {
		fmt.Printf("UCX's version is %s.\n", r.ucxVersion(ctx))
	}
	if *chart != "" {
		exit(1, os.WriteFile(*chart, []byte(drawChart(panels, rows, all)), 0o644))
	}
}

func exit(status int, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(status)
	}
}
