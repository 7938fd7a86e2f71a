package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cmd/wvsim/load"
)

// The axes of a sweep. A flag that is given fixes its axis.
var (
	sweepWorkers = []int{1, 4, 16, 64}
	sweepDelays  = []time.Duration{0, nicDelay, 4 * nicDelay}
)

const barWidth = 40

// runSweep draws each transport as soon as it is measured.
func (b *benchCommand) runSweep(cmd *cobra.Command) (err error) {
	workers := sweepWorkers
	if b.workers != 0 {
		workers = []int{b.workers}
	}
	for _, t := range b.sweepTransports(cmd) {
		drawn := len(b.out.rows)
		for i := 0; i < len(workers) && err == nil; i++ {
			if err = b.compareModes(cmd, t, workers[i]); err != nil {
				err = fmt.Errorf("--workers %d: %w", workers[i], err)
			}
		}
		if !b.out.json && len(b.out.rows) > drawn {
			err = errors.Join(err, drawSweep(cmd, t, b.out.rows[drawn:]))
		}
	}
	if b.out.json {
		return errors.Join(err, b.out.print(cmd))
	}
	if cmd.Context().Err() != nil {
		cmd.Println(interruptedNote)
	}
	return err
}

func (b *benchCommand) sweepTransports(cmd *cobra.Command) (transports []transport) {
	given := cmd.Flags().Changed
	if given("device-delay") || !b.isSim() {
		transports = append(transports, b.transport)
	}
	if b.isSim() && !given("device-delay") || !slices.ContainsFunc([]string{"transport", "listen", "connect"}, given) {
		for _, delay := range sweepDelays {
			transports = append(transports, simulated(b.Mux, delay))
		}
	}
	return transports
}

// timeSteps has a run of its own, so that reading the clock costs the rate nothing.
func (r *benchRow) timeSteps(ctx context.Context, bench load.Bench) (err error) {
	bench.InFlight = min(bench.InFlight, int(bench.Cycles))
	r.Steps, err = bench.Steps(ctx)
	if ctx.Err() != nil {
		r.Interrupted = true
		return nil
	}
	return err
}

// drawSweep prints a bar for each row, and the steps of those with the most workers.
func drawSweep(cmd *cobra.Command, t transport, rows []benchRow) error {
	block := "#"
	if isTerminal(cmd.OutOrStdout()) {
		block = "█"
	}
	title := t.name()
	if t.delay > 0 {
		title += fmt.Sprintf(", modelled device delay of %v", t.delay)
	} else if t.isSim() {
		title += ", no device delay"
	}
	if path := rows[0].Path; path.Name != "" {
		title += ". " + path.String()
	}
	lines := []string{title, "", "  workers\tmode\tcycles/s\tasync/sync\t"}
	most := slices.MaxFunc(rows, func(a, b benchRow) int { return cmp.Compare(a.PerSecond, b.PerSecond) }).PerSecond
	for _, r := range rows {
		bar := strings.Repeat(block, int(math.Ceil(r.PerSecond/cmp.Or(most, 1)*barWidth)))
		lines = append(lines, fmt.Sprintf("  %7d\t%s\t%8.0f\t%10s\t%s", r.Workers, r.Mode, r.PerSecond, r.ratio(), bar))
	}
	return printTable(cmd, slices.Concat(lines, stepLines(rows), []string{""}))
}

// stepLines sets the modes side by side.
func stepLines(rows []benchRow) []string {
	last := rows[len(rows)-1]
	if len(last.Steps) == 0 {
		return nil
	}
	lines := []string{"  step"}
	for _, s := range last.Steps {
		lines = append(lines, "  "+s.Name)
	}
	for _, r := range rows {
		if r.Workers == last.Workers {
			lines[0] += "\t" + r.Mode + " total\tmax\tmin\tper conn"
			for i, s := range r.Steps {
				lines[i+1] += fmt.Sprintf("\t%v\t%v\t%v\t%v", s.Total, s.Max, s.Min, s.PerConnection)
			}
		}
	}
	return append([]string{"", fmt.Sprintf("  Time per step, for a batch of %d with --workers %d:", last.Steps[0].Count, last.Workers)}, lines...)
}
