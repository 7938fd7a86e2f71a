// Command peers measures wv beside what a programmer might pick instead, prints a
// Markdown table, and can draw the README's charts. Run it in its own directory:
//
//	go run .                        everything
//	go run . -rows sim,shm -runs 9  some rows
//	go run . -smoke                 everything once at tiny sizes
//	go run . -chart rates.svg       also draw a chart, of connection rates or with -data
//	go run . -data                  the data path, in place of connection rates
//	go run . -data -rows 'shm-*'    some rows of that
//	go run . -conn                  rdmanet beside TCP and Unix sockets; ./conns takes one figure
//
// Each figure is a median. The runs are interleaved, and each is a new process; one
// that uses the network has a new network namespace, so that it inherits no TIME_WAIT
// sockets. That needs Linux, root, and Debian's gcc, iproute2 and libfabric-dev.
//
// The data path is measured between two processes, beside Go's net and UCX. Debian's
// ucx-utils has ucx_perftest, and conda-forge has a newer one:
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
	"syscall"
)

func main() {
	data := flag.Bool("data", false, "measure the data path, in place of connection rates")
	conn := flag.Bool("conn", false, "measure rdmanet's net.Conn, in place of connection rates")
	ucx := flag.String("ucx", "ucx_perftest", "UCX's `program` for -data")
	names := flag.String("rows", "all", "rows to measure, separated by commas, with * for any text: "+rowNames(allRows)+"\nwith -data: "+rowNames(dataRows)+"\nwith -conn: "+rowNames(connRows(false)))
	runs := flag.Int("runs", 5, "runs of each measurement; those of 60,000 cycles take part in every other")
	smoke := flag.Bool("smoke", false, "run everything once at tiny sizes")
	chart := flag.String("chart", "", "SVG or PNG `file` in which to draw connection rates or the data path")
	flag.Parse()
	from, markdown, panels := allRows, table, ratePanels
	if *data {
		from, markdown, panels = dataRows, dataTable, dataPanels
	}
	if *conn {
		from, markdown, panels = connRows(*smoke), connTable, nil
	}
	rows, err := selectRows(from, *names)
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *data && *conn:
		err = errors.New("give only one of -data and -conn")
	case *runs < 1:
		err = errors.New("-runs must be at least 1")
	}
	exit(2, errors.Join(err, checkChart(*chart, panels, rows)))
	if *smoke {
		*runs = 1
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ucxNote, err := findUCX(ctx, *ucx, subjectsOf(rows))
	exit(1, err)
	all, err := measureAll(ctx, subjectsOf(rows), *runs, *smoke)
	exit(1, err)
	fmt.Print(markdown(rows, all, *smoke))
	printNote(*runs, *smoke)
	fmt.Print(ucxNote)
	if *chart != "" {
		exit(1, drawChart(*chart, panels, all))
	}
}

func exit(status int, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(status)
	}
}

func measureAll(ctx context.Context, subjects []subject, runs int, smoke bool) (history, error) {
	bin, err := os.MkdirTemp("", "peers")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(bin)
	if err := prepare(ctx, bin, subjects); err != nil {
		return nil, err
	}
	return interleave(subjects, runs, func(round int, s subject) (sample, error) {
		fmt.Fprintf(os.Stderr, "run %d of %d: %s\n", round+1, runs, s.command(smoke))
		return s.measure(ctx, bin, smoke)
	})
}

// printNote says how and where a table's figures were taken.
func printNote(runs int, smoke bool) {
	if smoke {
		fmt.Println("\nA smoke run: the sizes are tiny, and the figures mean nothing.")
		return
	}
	fmt.Printf("\nMedians and ranges of %d interleaved runs on %s/%s with %d CPUs and %s.\n", runs, runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())
}
