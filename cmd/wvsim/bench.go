package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/tools/load"
)

const (
	// nicDelay is the device delay that bench models when it has no arguments.
	nicDelay = time.Millisecond
	// leastGain is the async/sync ratio below which a gain could be noise.
	leastGain = 1.1
)

type benchFlags struct {
	transport                 *transportFlag
	mode                      *choice
	cycles, inFlight, workers *number
	delay, timeout            *duration
	listen, connect           *address
	json, sweep               *bool
}

func newBench() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure the connection rate, sync beside async",
		Long: `Measure the connection rate, sync beside async.

A cycle creates an endpoint, connects with 32 bytes of private data, accepts with
32, checks the reply and frees both ends. p50 and p99 run from Connect to its reply.
"blocked" is the mean time that a call of Connect or Accept holds its caller.

With no flags, or only --json, it runs iwarp and then sim with a NIC's delay, each
without and with --mux. With --mux, the time includes setting up the link.
It gives up when a cycle times out, or as many as --inflight fail in a row.

--sweep draws the rate against worker count and, on sim, device delay, with the time
of each step. --workers and --device-delay fix their axis.`,
		Example: `  wvsim bench
  wvsim bench --transport sim --device-delay 1ms
  wvsim bench --mux
  wvsim bench --sweep
  wvsim bench --connect 127.0.0.1:7471 --mode async -n 100000 --json`,
		Args: noArgs,
	}
	f := addBenchFlags(cmd)
	cmd.PreRunE, cmd.RunE = f.check, action(f.run)
	return cmd
}

func addBenchFlags(cmd *cobra.Command) *benchFlags {
	return &benchFlags{
		transport: addTransportOrSim(cmd),
		mode:      addChoice(cmd, "mode", "where the work of Connect and Accept runs", "both", "async", "sync"),
		cycles:    addNumber(cmd, "cycles", "n", 0, maxCount, "cycles in each mode (default 20000, fewer if each has a device delay)"),
		inFlight:  addNumber(cmd, "inflight", "", 64, 100_000, "cycles under way at once"),
		workers:   addWorkers(cmd),
		delay:     addDuration(cmd, "device-delay", duration{most: time.Second}, "modelled time of each Connect and Accept, on sim"),
		timeout:   addDuration(cmd, "timeout", duration{5 * time.Second, time.Millisecond, time.Hour}, "time to wait for the server's answer"),
		listen:    addListen(cmd, "", "address of the run's own server (default: a free port on loopback, or on the RDMA device)"),
		connect:   addConnect(cmd, `address of a "wvsim serve" to use instead`),
		json:      cmd.Flags().Bool("json", false, "print one JSON array"),
		sweep:     cmd.Flags().Bool("sweep", false, "draw the rate against workers and device delay, and time each step"),
	}
}

func (f *benchFlags) check(cmd *cobra.Command, _ []string) error {
	switch t := f.transport.chosen(); {
	case f.listen.value != "" && f.connect.value != "":
		return errors.New("give --listen or --connect, not both")
	case t.simulated() && f.connect.value != "":
		return fmt.Errorf("--connect does not apply to %s, which reaches no other process", t.name())
	case !t.simulated() && cmd.Flags().Changed("device-delay"):
		return fmt.Errorf("--device-delay does not apply to %s: add --transport sim", t.name())
	}
	return nil
}

type benchReport = report[benchRow]

func (f *benchFlags) run(cmd *cobra.Command) error {
	if *f.sweep {
		return f.runSweep(cmd)
	}
	out := &benchReport{header: []string{"transport", "mode", "cycles", "failed", "leaked", "cycles/s", "p50", "p99", "blocked", "async/sync"}}
	var err error
	for _, s := range f.subjects(cmd) {
		if err = f.compare(cmd, out, s); err != nil {
			break
		}
	}
	return errors.Join(err, out.print(cmd, *f.json))
}

func (f *benchFlags) subjects(cmd *cobra.Command) []subject {
	s := f.transport.chosen()
	s.delay = f.delay.value
	if n := cmd.Flags().NFlag(); n == 0 || n == 1 && cmd.Flags().Changed("json") {
		shared := s
		shared.Mux = true
		return []subject{s, shared, simSubject(false, nicDelay), simSubject(true, nicDelay)}
	}
	return []subject{s}
}

// compare adds the rows and notes of one transport.
func (f *benchFlags) compare(cmd *cobra.Command, out *benchReport, s subject) error {
	var syncRate float64
	for _, mode := range []string{"sync", "async"} {
		if f.mode.value != "both" && f.mode.value != mode || cmd.Context().Err() != nil {
			continue
		}
		row, err := f.measure(cmd, s, mode)
		if mode == "sync" {
			syncRate = row.PerSecond
		} else if syncRate > 0 && err == nil && !row.Interrupted {
			row.Ratio = row.PerSecond / syncRate
		}
		if err == nil || row.Failed > 0 || row.Cycles > 0 {
			out.rows = append(out.rows, row)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", s.name(), mode, err)
		}
		if row.AppliedDelay > 0 {
			out.note("%s %s: the device delay is modelled. %v was asked for, and %s applied on average.", s.name(), mode, s.delay, brief(row.AppliedDelay))
		}
		if row.Ratio > 0 && row.Ratio < leastGain {
			out.note("%s: async gains nothing here. It pays when device calls are slow and can overlap.", s.name())
		}
	}
	return nil
}

func (f *benchFlags) bench(s subject, mode string) load.Bench {
	return load.Bench{
		Driver: s.driver(),
		Config: endpoint.Config{
			Sync:    mode == "sync",
			Workers: f.workers.value,
			// A whole window may queue for a modelled device, at both ends.
			ConnectTimeout: f.timeout.value + 2*time.Duration(f.inFlight.value)*s.delay,
		},
		Cycles:   cmp.Or(int64(f.cycles.value), defaultCycles(s)),
		InFlight: f.inFlight.value,
		Listen:   s.listenAt(f.listen.value),
		Connect:  f.connect.value,
	}
}

func (f *benchFlags) measure(cmd *cobra.Command, s subject, mode string) (row benchRow, err error) {
	bench := f.bench(s, mode)
	var r load.Result
	withProgress(cmd.ErrOrStderr(), s.name()+" "+mode, bench.Cycles, func(done *atomic.Int64) {
		r, err = bench.Run(cmd.Context(), done)
	})
	row = benchRow{
		Transport: s.name(), Mode: mode, Cycles: r.Cycles, Failed: r.Failed, Leaked: r.Leaked,
		Seconds: r.Elapsed.Seconds(), PerSecond: r.PerSecond(), P50: micros(r.P50), P99: micros(r.P99), Blocked: micros(r.Blocked),
		ModelledDelay: micros(s.delay), AppliedDelay: micros(r.Delay),
		Interrupted: cmd.Context().Err() != nil && r.Cycles+r.Failed < bench.Cycles,
	}
	if err != nil {
		row.Error = err.Error()
	}
	return row, err
}

// defaultCycles keeps sync mode to about two seconds. A sleep takes a millisecond or more, and a
// link sleeps only to be set up.
func defaultCycles(s subject) int64 {
	if s.delay == 0 || s.Mux {
		return 20_000
	}
	return int64(2 * time.Second / max(s.delay, time.Millisecond))
}

type benchRow struct {
	Transport     string  `json:"transport"`
	Mode          string  `json:"mode"`
	Cycles        int64   `json:"cycles"`
	Failed        int64   `json:"failed"`
	Leaked        int     `json:"leaked"`
	Seconds       float64 `json:"seconds"`
	PerSecond     float64 `json:"per_second"`
	P50           float64 `json:"p50_us"`
	P99           float64 `json:"p99_us"`
	Blocked       float64 `json:"blocked_us"`
	Ratio         float64 `json:"async_sync_ratio,omitzero"`
	ModelledDelay float64 `json:"modelled_delay_us,omitzero"`
	AppliedDelay  float64 `json:"applied_delay_us,omitzero"`
	Interrupted   bool    `json:"interrupted,omitzero"`
	Error         string  `json:"error,omitzero"`
}

func (r benchRow) cells() []string {
	ratio := "-"
	if r.Ratio > 0 {
		ratio = fmt.Sprintf("%.2fx", r.Ratio)
	}
	return []string{
		r.Transport, r.Mode, strconv.FormatInt(r.Cycles, 10), strconv.FormatInt(r.Failed, 10), strconv.Itoa(r.Leaked),
		fmt.Sprintf("%.0f", r.PerSecond), brief(r.P50), brief(r.P99), brief(r.Blocked), ratio,
	}
}
