package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/internal/tools/perf"
)

type perfFlags struct {
	transport                     *transportFlag
	ops                           *list[perf.Op]
	sizes                         *list[byteSize]
	measure, calls                *choice
	connections, inFlight, pieces *number
	duration                      *duration
	listen, connect               *address
	json                          *bool
}

func newPerf() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "perf",
		Short: "Measure the latency and bandwidth of transfers",
		Long: `Measure the latency and bandwidth of Send, Write, Read and net.Conn by size, against
a server in a second process.

Latency is of whole round trips: a message and its echo, a Write and a Flush, or a
Read. Bandwidth is of a stream in one direction, and its clock stops when the data
has arrived. Each test warms up first, and checks its data at the end.

Single calls are Send, Recv, Write and Read. Batched calls are those of batches,
receive pools and completion ports. A net.Conn has only single calls.`,
		Example: `  wvsim perf
  wvsim perf --transport shm --op write,read --size 4K,1M --measure bandwidth
  wvsim perf --op send --size 64 --measure latency --connections 1000 --duration 2s
  wvsim perf --connect 127.0.0.1:7471 --json`,
		Args: noArgs,
	}
	f := &perfFlags{
		transport:   addTransport(cmd),
		ops:         addList(cmd, "op", "operations to measure", parseOp, perf.Send, perf.Write, perf.Read, perf.Conn),
		sizes:       addList(cmd, "size", "bytes in an operation", parseSize, 64, 4<<10, 1<<20),
		measure:     addChoice(cmd, "measure", "round trips, or a stream", "both", "latency", "bandwidth"),
		calls:       addChoice(cmd, "calls", "the calls that both sides make", "both", "single", "batched"),
		connections: addNumber(cmd, "connections", "", 1, perf.MaxConnections, "connections that work at once"),
		inFlight:    addNumber(cmd, "inflight", "", 32, perf.MaxInFlight, "operations under way in each stream; if batched, at least two batches"),
		pieces:      addNumber(cmd, "pieces", "", 0, perf.MaxPieces, "operations in each batch of a stream (default: up to 128, and up to 1 MiB)"),
		duration:    addDuration(cmd, "duration", duration{200 * time.Millisecond, time.Millisecond, time.Hour}, "time of each test, without its warm-up"),
		listen:      addListen(cmd, "", "address of the run's own server (default: a free port on loopback, or on the RDMA device)"),
		connect:     addConnect(cmd, `address of a "wvsim serve" to use instead`),
		json:        cmd.Flags().Bool("json", false, "print one JSON array"),
	}
	cmd.PreRunE, cmd.RunE = f.check, action(profiled(f.run))
	return cmd
}

func (f *perfFlags) check(*cobra.Command, []string) error {
	switch {
	case f.listen.value != "" && f.connect.value != "":
		return errors.New("give --listen or --connect, not both")
	case len(f.tests()) == 0:
		return errors.New("--calls batched does not apply to conn: a net.Conn has only single calls")
	}
	return nil
}

// either returns the values of a switch that a choice of "both", off or on asks for.
func either(c *choice, on string) []bool {
	if c.value == "both" {
		return []bool{false, true}
	}
	return []bool{c.value == on}
}

func (f *perfFlags) tests() (tests []perf.Test) {
	for _, stream := range either(f.measure, "bandwidth") {
		for _, op := range f.ops.values {
			for _, size := range f.sizes.values {
				for _, batched := range either(f.calls, "batched") {
					tests = append(tests, perf.Test{
						Op: op, Stream: stream, Batched: batched, Size: int(size),
						Connections: f.connections.value, InFlight: f.inFlight.value,
						Pieces: cmp.Or(f.pieces.value, perf.DefaultPieces(int(size))), Duration: f.duration.value,
					})
				}
			}
		}
	}
	return slices.DeleteFunc(tests, func(t perf.Test) bool { return t.Op == perf.Conn && t.Batched })
}

func (f *perfFlags) run(cmd *cobra.Command) error {
	if f.connect.value != "" {
		return f.runAgainst(cmd, f.connect.value)
	}
	server, err := perf.StartChild("serve", "--"+childFlag, "--listen="+f.transport.chosen().listenAt(f.listen.value), f.transport.arg())
	if err != nil {
		return err
	}
	err = f.runAgainst(cmd, server.Addr)
	stopped := server.Stop()
	if cmd.Context().Err() != nil {
		return err // A terminal's interrupt reaches the server too, and may kill it.
	}
	return errors.Join(err, stopped)
}

// runAgainst stops at the first test that fails or is interrupted, and prints the earlier ones.
func (f *perfFlags) runAgainst(cmd *cobra.Command, addr string) (err error) {
	out := &report[perfRow]{header: []string{"measure", "op", "size", "calls", "in flight", "ops/s", "MB/s", "p50", "p99"}}
	s := f.transport.chosen()
	out.note("On %s, with --connections %d. Latency is of whole round trips.", s.name(), f.connections.value)
	driver, tests := s.driver(), f.tests()
	withProgress(cmd.ErrOrStderr(), s.name(), int64(len(tests)), func(done *atomic.Int64) {
		for _, t := range tests {
			result, failed := perf.Run(cmd.Context(), driver, addr, t)
			row := newPerfRow(s.name(), t, result)
			name := fmt.Sprintf("%s of %s, size %v, %s calls", row.Measure, row.Op, byteSize(t.Size), row.Calls)
			switch {
			case cmd.Context().Err() != nil:
				for i := range out.rows {
					out.rows[i].Interrupted = true
				}
				return
			case errors.Is(failed, perf.ErrNoPools) && f.calls.value == "both":
				out.note("Left out the %s: %v.", name, failed)
			case failed != nil:
				err = fmt.Errorf("%s: %w", name, failed)
				return
			default:
				out.rows = append(out.rows, row)
			}
			done.Add(1)
		}
	})
	return errors.Join(err, out.print(cmd, *f.json))
}

type perfRow struct {
	Transport      string  `json:"transport"`
	Measure        string  `json:"measure"`
	Op             string  `json:"op"`
	Size           int     `json:"size"`
	Calls          string  `json:"calls"`
	Connections    int     `json:"connections"`
	InFlight       int     `json:"in_flight"`
	Pieces         int     `json:"pieces,omitzero"`
	Operations     int64   `json:"operations"`
	Seconds        float64 `json:"seconds"`
	PerSecond      float64 `json:"per_second"`
	BytesPerSecond float64 `json:"bytes_per_second"`
	P50            float64 `json:"p50_us,omitzero"`
	P99            float64 `json:"p99_us,omitzero"`
	Interrupted    bool    `json:"interrupted,omitzero"`
}

func newPerfRow(transport string, t perf.Test, r perf.Result) perfRow {
	row := perfRow{
		Transport: transport, Measure: "latency", Op: t.Op.String(), Size: t.Size, Calls: "single",
		Connections: t.Connections, InFlight: t.Window(), Operations: r.Operations, Seconds: r.Elapsed.Seconds(),
		PerSecond: r.PerSecond(), BytesPerSecond: r.PerSecond() * float64(t.Size), P50: micros(r.P50), P99: micros(r.P99),
	}
	if t.Stream {
		row.Measure = "bandwidth"
	}
	if t.Batched {
		row.Calls = "batched"
	}
	if t.Stream && t.Batched {
		row.Pieces = t.Pieces
	}
	return row
}

func (r perfRow) cells() []string {
	p50, p99 := "-", "-"
	if r.Measure == "latency" {
		p50, p99 = brief(r.P50), brief(r.P99)
	}
	return []string{
		r.Measure, r.Op, byteSize(r.Size).String(), r.Calls, strconv.Itoa(r.InFlight),
		fmt.Sprintf("%.0f", r.PerSecond), fmt.Sprintf("%.1f", r.BytesPerSecond/1e6), p50, p99,
	}
}
