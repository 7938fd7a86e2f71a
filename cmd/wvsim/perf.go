package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/cmd/wvsim/internal/perf"
	"github.com/wv/wv/internal/child"
	"github.com/wv/wv/internal/meter"
)

type perfCommand struct {
	transport
	serverFlags
	ops            list[perf.Op]
	sizes          list[byteSize]
	measure, calls string
	shared         perf.Test // what all its tests have in common
	out            report[perfRow]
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
	p := &perfCommand{
		ops:    list[perf.Op]{perf.Send, perf.Write, perf.Read, perf.Conn},
		sizes:  list[byteSize]{64, 4 << 10, 1 << 20},
		shared: perf.Test{Connections: 1, InFlight: 32, Duration: 200 * time.Millisecond},
	}
	addTransport(cmd, &p.transport)
	p.addServerFlags(cmd)
	addFlag(cmd, &p.ops, "op", listOf(parseOp), "operations to measure")
	addFlag(cmd, &p.sizes, "size", listOf(parseSize), "bytes in an operation")
	addChoice(cmd, &p.measure, "measure", "round trips, or a stream", "both", "latency", "bandwidth")
	addChoice(cmd, &p.calls, "calls", "the calls that both sides make", "both", "single", "batched")
	addFlag(cmd, &p.shared.Connections, "connections", upTo(perf.MaxConnections), "connections that work at once")
	addFlag(cmd, &p.shared.InFlight, "inflight", upTo(perf.MaxInFlight), "operations under way in each stream; if batched, at least two batches")
	addFlag(cmd, &p.shared.Pieces, "pieces", upTo(perf.MaxPieces), "operations in each batch of a stream (default: up to 128, and up to 1 MiB)")
	addFlag(cmd, &p.shared.Duration, "duration", between(time.Millisecond, time.Hour), "time of each test, without its warm-up")
	p.out.addTo(cmd, "measure", "op", "size", "calls", "in flight", "ops/s", "MB/s", "p50", "p99")
	cmd.PreRunE, cmd.RunE = p.check, action(profiled(p.run))
	return cmd
}

func (p *perfCommand) check(*cobra.Command, []string) error {
	if len(p.tests()) == 0 {
		return errors.New("--calls batched does not apply to conn: a net.Conn has only single calls")
	}
	return nil
}

// either returns the values of a switch that a choice of "both", off or on asks for.
func either(choice, on string) []bool {
	if choice == "both" {
		return []bool{false, true}
	}
	return []bool{choice == on}
}

func (p *perfCommand) tests() (tests []perf.Test) {
	t := p.shared
	for _, t.Stream = range either(p.measure, "bandwidth") {
		for _, t.Op = range p.ops {
			for _, size := range p.sizes {
				t.Size, t.Pieces = int(size), cmp.Or(p.shared.Pieces, perf.DefaultPieces(int(size)))
				for _, t.Batched = range either(p.calls, "batched") {
					tests = append(tests, t)
				}
			}
		}
	}
	return slices.DeleteFunc(tests, func(t perf.Test) bool { return t.Op == perf.Conn && t.Batched })
}

func (p *perfCommand) run(cmd *cobra.Command) error {
	if p.connect != "" {
		return p.runAgainst(cmd, p.connect)
	}
	server, addr, err := child.StartServer(child.Self(append([]string{"serve", "--" + childFlag, "--listen=" + p.listenAt(p.listen)}, p.args()...)...))
	if err != nil {
		return err
	}
	err = p.runAgainst(cmd, addr)
	stopped := server.Stop()
	if cmd.Context().Err() != nil {
		return err // A terminal's interrupt reaches the server too, and may kill it.
	}
	return errors.Join(err, stopped)
}

// runAgainst stops at the first test that fails or is interrupted, and prints the earlier ones.
func (p *perfCommand) runAgainst(cmd *cobra.Command, addr string) (err error) {
	out, tests := &p.out, p.tests()
	out.note("On %s, with --connections %d. Latency is of whole round trips.", p.name(), p.shared.Connections)
	p.noteTLS(out.note)
	withProgress(cmd.ErrOrStderr(), p.name(), int64(len(tests)), func(done *atomic.Int64) {
		for _, t := range tests {
			result, failed := perf.Run(cmd.Context(), p.realDriver(), addr, t)
			row := newPerfRow(p.name(), t, result)
			name := fmt.Sprintf("%s of %s, size %v, %s calls", row.Measure, row.Op, row.Size, row.Calls)
			switch {
			case cmd.Context().Err() != nil:
				for i := range out.rows {
					out.rows[i].Interrupted = true
				}
				return
			case errors.Is(failed, perf.ErrNoPools) && p.calls == "both":
				out.note("Left out the %s: %v.", name, failed)
			case failed != nil:
				err = fmt.Errorf("%s: %w", name, failed)
				return
			default:
				if row.Name != "" && len(out.rows) == 0 {
					out.note("%v", row.Path)
				} else if len(out.rows) > 0 && row.Name != out.rows[len(out.rows)-1].Name {
					out.note("That changed with the %s. %v", name, row.Path)
				}
				out.rows = append(out.rows, row)
			}
			done.Add(1)
		}
	})
	return errors.Join(err, out.print(cmd))
}

type perfRow struct {
	Transport   string   `json:"transport"`
	Measure     string   `json:"measure"`
	Op          string   `json:"op"`
	Size        byteSize `json:"size"`
	Calls       string   `json:"calls"`
	Connections int      `json:"connections"`
	InFlight    int      `json:"in_flight"`
	Pieces      int      `json:"pieces,omitzero"`
	meter.Result
	harness.Path
	BytesPerSecond float64 `json:"bytes_per_second"`
	Interrupted    bool    `json:"interrupted,omitzero"`
}

func newPerfRow(transport string, t perf.Test, r perf.Result) perfRow {
	row := perfRow{
		Transport: transport, Measure: "latency", Op: t.Op.String(), Size: byteSize(t.Size), Calls: "single",
		Connections: t.Connections, InFlight: t.Window(), Result: r.Result, Path: r.Path, BytesPerSecond: r.PerSecond * float64(t.Size),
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

func (r perfRow) line() string {
	percentiles := "-\t-"
	if r.Measure == "latency" {
		percentiles = fmt.Sprintf("%v\t%v", r.P50, r.P99)
	}
	return fmt.Sprintf("%s\t%s\t%v\t%s\t%d\t%.0f\t%.1f\t%s", r.Measure, r.Op, r.Size, r.Calls, r.InFlight, r.PerSecond, r.BytesPerSecond/1e6, percentiles)
}
