package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
)

// The axes of a sweep. A flag that is given fixes its axis.
var (
	sweepWorkers = []int{1, 4, 16, 64}
	sweepDelays  = []time.Duration{0, nicDelay, 4 * nicDelay}
)

const barWidth = 40

type sweepRow struct {
	benchRow
	Workers int       `json:"workers"`
	Steps   []stepRow `json:"steps,omitzero"`
}

type stepRow struct {
	Step          string  `json:"step"`
	Connections   int     `json:"connections"`
	Total         float64 `json:"total_us"`
	Max           float64 `json:"max_us"`
	Min           float64 `json:"min_us"`
	PerConnection float64 `json:"per_connection_us"`
}

// runSweep draws each subject as soon as it is measured.
func (f *benchFlags) runSweep(cmd *cobra.Command) (err error) {
	var all report[sweepRow]
	for _, s := range f.sweepSubjects(cmd) {
		var rows []sweepRow
		rows, err = f.sweepSubject(cmd, s)
		all.rows = append(all.rows, rows...)
		if !*f.json && len(rows) > 0 {
			err = errors.Join(err, drawSweep(cmd.OutOrStdout(), s, rows))
		}
		if err != nil {
			break
		}
	}
	if *f.json {
		return errors.Join(err, all.print(cmd, true))
	}
	if cmd.Context().Err() != nil {
		cmd.Println("Interrupted: this is what had been measured.")
	}
	return err
}

func (f *benchFlags) sweepSubjects(cmd *cobra.Command) (subjects []subject) {
	transports := []subject{f.transport.chosen()}
	if !slices.ContainsFunc([]string{"transport", "listen", "connect"}, cmd.Flags().Changed) {
		transports = append(transports, simSubject(transports[0].Mux, 0))
	}
	for _, s := range transports {
		delays := []time.Duration{f.delay.value}
		if s.simulated() && !cmd.Flags().Changed("device-delay") {
			delays = sweepDelays
		}
		for _, delay := range delays {
			subjects = append(subjects, subject{s.Driver, delay})
		}
	}
	return subjects
}

func (f *benchFlags) sweepSubject(cmd *cobra.Command, s subject) (rows []sweepRow, _ error) {
	counts := sweepWorkers
	if f.workers.value != 0 {
		counts = []int{f.workers.value}
	}
	for _, workers := range counts {
		var syncRate float64
		for _, mode := range []string{"sync", "async"} {
			if f.mode.value != "both" && f.mode.value != mode || cmd.Context().Err() != nil {
				continue
			}
			row, err := f.sweepPoint(cmd, s, workers, mode)
			if mode == "sync" {
				syncRate = row.PerSecond
			} else if syncRate > 0 && err == nil && !row.Interrupted {
				row.Ratio = row.PerSecond / syncRate
			}
			if row.Cycles > 0 || row.Failed > 0 {
				rows = append(rows, row)
			}
			if err != nil {
				return rows, fmt.Errorf("%s %s, --workers %d: %w", s.name(), mode, workers, err)
			}
		}
	}
	return rows, nil
}

// sweepPoint measures the rate, and then times the steps in a run of their own, so
// that reading the clock costs the rate nothing.
func (f *benchFlags) sweepPoint(cmd *cobra.Command, s subject, workers int, mode string) (row sweepRow, err error) {
	overlap := min(workers, f.inFlight.value)
	if mode == "sync" {
		overlap = 1
	}
	point := *f
	point.workers = &number{value: workers}
	point.cycles = &number{value: cmp.Or(f.cycles.value, sweepCycles(s, overlap))}
	row.Workers = workers
	if row.benchRow, err = point.measure(cmd, s, mode); err != nil {
		return row, err
	}
	bench := point.bench(s, mode)
	bench.InFlight = min(bench.InFlight, point.cycles.value)
	steps, err := bench.Steps(cmd.Context())
	if cmd.Context().Err() != nil {
		row.Interrupted = true
		return row, nil
	}
	if err != nil {
		row.Error = err.Error()
	}
	for _, s := range steps {
		row.Steps = append(row.Steps, stepRow{s.Name, s.Count, micros(s.Total), micros(s.Max), micros(s.Min), micros(s.PerConnection())})
	}
	return row, err
}

// sweepCycles keeps a point to about a third of a second.
func sweepCycles(s subject, overlap int) int {
	switch {
	case s.delay > 0 && !s.Mux:
		return overlap * max(int(time.Second/3/max(s.delay, time.Millisecond)), 1)
	case s.Mux || s.simulated():
		return 50_000
	}
	return 10_000
}

// drawSweep prints a bar for each row, and the steps of those with the most workers.
func drawSweep(w io.Writer, s subject, rows []sweepRow) error {
	block := "#"
	if isTerminal(w) {
		block = "█"
	}
	title := s.name()
	if s.delay > 0 {
		title += fmt.Sprintf(", modelled device delay of %v", s.delay)
	} else if s.simulated() {
		title += ", no device delay"
	}
	lines := []string{title, "", "  workers\tmode\tcycles/s\tasync/sync\t"}
	most := slices.MaxFunc(rows, func(a, b sweepRow) int { return cmp.Compare(a.PerSecond, b.PerSecond) }).PerSecond
	for _, r := range rows {
		ratio := "-"
		if r.Ratio > 0 {
			ratio = fmt.Sprintf("%.2fx", r.Ratio)
		}
		bar := strings.Repeat(block, int(math.Ceil(r.PerSecond/cmp.Or(most, 1)*barWidth)))
		lines = append(lines, fmt.Sprintf("  %7d\t%s\t%8.0f\t%10s\t%s", r.Workers, r.Mode, r.PerSecond, ratio, bar))
	}
	lines = append(lines, stepLines(rows)...)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := fmt.Fprintf(table, "%s\n\n", strings.Join(lines, "\n")); err != nil {
		return err
	}
	return table.Flush()
}

// stepLines sets the modes side by side.
func stepLines(rows []sweepRow) []string {
	last := rows[len(rows)-1]
	if len(last.Steps) == 0 {
		return nil
	}
	lines := []string{"  step"}
	for _, s := range last.Steps {
		lines = append(lines, "  "+s.Step)
	}
	for _, r := range rows {
		if r.Workers == last.Workers {
			lines[0] += "\t" + r.Mode + " total\tmax\tmin\tper conn"
			for i, s := range r.Steps {
				lines[i+1] += "\t" + strings.Join([]string{brief(s.Total), brief(s.Max), brief(s.Min), brief(s.PerConnection)}, "\t")
			}
		}
	}
	return append([]string{"", fmt.Sprintf("  Time per step, for a batch of %d with --workers %d:", last.Steps[0].Connections, last.Workers)}, lines...)
}
