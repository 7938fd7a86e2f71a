package main

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/cmd/wvsim/load"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/meter"
)

const (
	// nicDelay is the device delay that bench models when it has no arguments.
	nicDelay = time.Millisecond
	// leastGain is the async/sync ratio below which a gain could be noise.
	leastGain = 1.1
)

type benchCommand struct {
	transport
	serverFlags
	mode                      string
	cycles, inFlight, workers int
	timeout                   time.Duration
	sweep                     bool
	out                       report[benchRow]
}

func newBench() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure the connection rate, sync beside async",
		Long: `Measure the connection rate, sync beside async.

A cycle creates an endpoint, connects with 32 bytes of private data, accepts with
32, checks the reply and frees both ends. p50 and p99 run from Connect to its reply.
"blocked" is the mean time that a call of Connect or Accept holds its caller.

With no flags, or only --json, it runs iwarp, auto, auto:tcp, and then sim with a
NIC's delay, without and with --mux. On auto and shm, and with --mux, the
connections share a link. The time includes setting that up, except on auto, where
the clock starts once the link is on its best path.
It gives up when a cycle times out, or as many as --inflight fail in a row.

--sweep draws the rate against worker count and, on sim, device delay, with the time
of each step. --workers and --device-delay fix their axis.`,
		Example: `  wvsim bench
  wvsim bench --transport sim --device-delay 1ms
  wvsim bench --transport auto
  wvsim bench --sweep
  wvsim bench --connect 127.0.0.1:7471 --mode async -n 100000 --json`,
		Args: noArgs,
	}
	b := addBenchFlags(cmd)
	cmd.PreRunE, cmd.RunE = b.check, action(profiled(b.run))
	return cmd
}

func addBenchFlags(cmd *cobra.Command) *benchCommand {
	b := &benchCommand{inFlight: 64, timeout: 5 * time.Second}
	addTransport(cmd, &b.transport, simTransport)
	b.addServerFlags(cmd)
	addChoice(cmd, &b.mode, "mode", "where the work of Connect and Accept runs", "both", "async", "sync")
	addFlag(cmd, &b.cycles, "cycles,n", upTo(maxCount), "cycles in each mode (default 20000, fewer if each has a device delay)")
	addFlag(cmd, &b.inFlight, "inflight", upTo(100_000), "cycles under way at once")
	addWorkers(cmd, &b.workers)
	addFlag(cmd, &b.delay, "device-delay", between(0, time.Second), "modelled time of each Connect and Accept, on sim")
	addFlag(cmd, &b.timeout, "timeout", between(time.Millisecond, time.Hour), "time to wait for the server's answer")
	cmd.Flags().BoolVar(&b.sweep, "sweep", false, "draw the rate against workers and device delay, and time each step")
	b.out.addTo(cmd, "transport", "mode", "cycles", "failed", "leaked", "cycles/s", "p50", "p99", "blocked", "async/sync")
	return b
}

func (b *benchCommand) check(cmd *cobra.Command, _ []string) error {
	switch {
	case b.isSim() && b.connect != "":
		return fmt.Errorf("--connect does not apply to %s, which reaches no other process", b.name())
	case !b.isSim() && cmd.Flags().Changed("device-delay"):
		return fmt.Errorf("--device-delay does not apply to %s: add --transport sim", b.name())
	}
	return nil
}

func (b *benchCommand) run(cmd *cobra.Command) (err error) {
	if b.sweep {
		return b.runSweep(cmd)
	}
	b.noteTLS(b.out.note)
	for _, t := range b.transports(cmd) {
		if err = b.compareModes(cmd, t, b.workers); err != nil {
			break
		}
	}
	return errors.Join(err, b.out.print(cmd))
}

func (b *benchCommand) transports(cmd *cobra.Command) []transport {
	if n := cmd.Flags().NFlag(); n == 0 || n == 1 && cmd.Flags().Changed("json") {
		best, onTCP := named.Driver{Transport: autoTransport}, named.Driver{Transport: autoTransport, Paths: "tcp"}
		return []transport{b.transport, {Driver: best}, {Driver: onTCP}, simulated(false, nicDelay), simulated(true, nicDelay)}
	}
	return []transport{b.transport}
}

// compareModes adds the rows and notes of one transport.
func (b *benchCommand) compareModes(cmd *cobra.Command, t transport, workers int) error {
	var syncRate float64
	var path string
	for _, mode := range []string{"sync", "async"} {
		if b.mode != "both" && b.mode != mode || cmd.Context().Err() != nil {
			continue
		}
		row, err := b.measure(cmd, t, mode, workers)
		switch {
		case err != nil:
			row.Error = err.Error()
		case mode == "sync":
			syncRate = row.PerSecond
		case syncRate > 0 && !row.Interrupted:
			row.Ratio = row.PerSecond / syncRate
		}
		if err == nil || row.Failed > 0 || row.Cycles > 0 {
			b.out.rows = append(b.out.rows, row)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", t.name(), mode, err)
		}
		if row.Name != "" && row.Name != path {
			path = row.Name
			b.out.note("%s: %v", t.name(), row.Path)
		}
		if row.AppliedDelay > 0 {
			b.out.note("%s %s: the device delay is modelled. %v was asked for, and %v applied on average.", t.name(), mode, t.delay, row.AppliedDelay)
		}
		if row.Ratio > 0 && row.Ratio < leastGain {
			b.out.note("%s: async gains nothing here. It pays when device calls are slow and can overlap.", t.name())
		}
	}
	return nil
}

func (b *benchCommand) measure(cmd *cobra.Command, t transport, mode string, workers int) (row benchRow, err error) {
	driver, fabric := t.driver()
	bench := load.Bench{
		Driver: driver,
		Config: endpoint.Config{
			Sync:    mode == "sync",
			Workers: workers,
			// A whole window may queue for a modelled device, at both ends.
			ConnectTimeout: b.timeout + 2*time.Duration(b.inFlight)*t.delay,
		},
		Cycles:   int64(cmp.Or(b.cycles, b.defaultCycles(t, mode, workers))),
		InFlight: b.inFlight,
		Listen:   t.listenAt(b.listen),
		Connect:  b.connect,
	}
	row = benchRow{Transport: t.name(), Mode: mode, ModelledDelay: meter.Micros(t.delay)}
	withProgress(cmd.ErrOrStderr(), t.name()+" "+mode, bench.Cycles, func(done *atomic.Int64) {
		row.Result, err = bench.Run(cmd.Context(), done)
	})
	row.Interrupted = cmd.Context().Err() != nil && row.Cycles+row.Failed < bench.Cycles
	if fabric != nil {
		row.AppliedDelay = meter.Mean(fabric.Stats().Delayed, int64(fabric.Stats().Delays))
	}
	if b.sweep {
		row.Workers = workers
	}
	if b.sweep && err == nil {
		err = row.timeSteps(cmd.Context(), bench)
	}
	return row, err
}

// defaultCycles keeps sync mode to about two seconds, and each bar of a sweep to a third of one.
// A sleep takes a millisecond or more, and a link sleeps only to be set up.
func (b *benchCommand) defaultCycles(t transport, mode string, workers int) int {
	sleeps, sleep := t.delay > 0 && !t.Mux, max(t.delay, time.Millisecond)
	switch {
	case !b.sweep && sleeps:
		return int(2 * time.Second / sleep)
	case !b.sweep:
		return 20_000
	case sleeps && mode == "sync":
		return max(int(time.Second/3/sleep), 1)
	case sleeps:
		return max(int(time.Second/3/sleep), 1) * min(workers, b.inFlight)
	case t.sharesLinks() || t.isSim():
		return 50_000
	}
	return 10_000
}

type benchRow struct {
	Transport string `json:"transport"`
	Mode      string `json:"mode"`
	load.Result
	Ratio         float64      `json:"async_sync_ratio,omitzero"`
	ModelledDelay meter.Micros `json:"modelled_delay_us,omitzero"`
	AppliedDelay  meter.Micros `json:"applied_delay_us,omitzero"`
	Interrupted   bool         `json:"interrupted,omitzero"`
	Error         string       `json:"error,omitzero"`
	// Only a sweep has these.
	Workers int         `json:"workers,omitzero"`
	Steps   []load.Step `json:"steps,omitzero"`
}

func (r benchRow) line() string {
	return fmt.Sprintf("%s\t%s\t%d\t%d\t%d\t%.0f\t%v\t%v\t%v\t%s", r.Transport, r.Mode, r.Cycles, r.Failed, r.Leaked, r.PerSecond, r.P50, r.P99, r.Blocked, r.ratio())
}

func (r benchRow) ratio() string {
	if r.Ratio == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2fx", r.Ratio)
}
