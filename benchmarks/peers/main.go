// Command peers measures wv beside what a programmer might pick instead, prints a
// Markdown table, and draws the README's chart. Run it in its own directory:
//
//	go run .                        everything
//	go run . -rows sim,shm -runs 9  some rows
//	go run . -smoke                 everything once at tiny sizes, and no chart
//
// Each figure is a median. The runs are interleaved, and each is a new process; one
// that uses the network has a new network namespace, so that it inherits no TIME_WAIT
// sockets. That needs Linux, root, and Debian's gcc, iproute2 and libfabric-dev.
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
	names := flag.String("rows", "all", "rows to measure, separated by commas: "+rowNames())
	runs := flag.Int("runs", 5, "runs of each measurement; those of 60,000 cycles take part in every other")
	smoke := flag.Bool("smoke", false, "run everything once at tiny sizes, and draw no chart")
	chart := flag.String("chart", "../../docs/rates.svg", "SVG or PNG `file` to draw, given the rows iwarp-10k, iwarp-60k and shm; empty for none")
	flag.Parse()
	rows, err := selectRows(*names)
	switch {
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case *runs < 1:
		err = errors.New("-runs must be at least 1")
	}
	exit(2, errors.Join(err, checkChartName(*chart)))
	if *smoke {
		*runs, *chart = 1, ""
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	exit(1, run(ctx, rows, *runs, *smoke, *chart))
}

func exit(status int, err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(status)
	}
}

func run(ctx context.Context, rows []row, runs int, smoke bool, chart string) error {
	bin, err := os.MkdirTemp("", "peers")
	if err != nil {
		return err
	}
	defer os.RemoveAll(bin)
	subjects := subjectsOf(rows)
	if err := prepare(ctx, bin, subjects); err != nil {
		return err
	}
	r, err := interleave(subjects, runs, func(round int, s subject) (sample, error) {
		fmt.Fprintf(os.Stderr, "run %d of %d: %s\n", round+1, runs, s.command(smoke))
		return s.measure(ctx, bin, smoke)
	})
	if err != nil {
		return err
	}
	fmt.Print(table(rows, r, smoke))
	if smoke {
		fmt.Println("\nA smoke run: the sizes are tiny, and the figures mean nothing.")
		return nil
	}
	fmt.Printf("\nMedians of %d interleaved runs (%d at 60,000 cycles) on %s/%s with %d CPUs and %s.\n",
		runs, (runs+1)/2, runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version())
	if chart == "" || !canDraw(r) {
		return nil
	}
	fmt.Fprintln(os.Stderr, "drawing", chart)
	return drawChart(chart, r)
}
