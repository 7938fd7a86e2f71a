package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	smokeSize  = 200
	runTimeout = 2 * time.Minute
)

// subject is one thing to measure: a program, its arguments, and the size that
// replaces %d in them.
type subject struct {
	label, program, args string
	size                 int
	smoke                int    // the size in a smoke run, if that is not smokeSize
	field                string // the figure's name, if the program prints JSON
	ucx                  bool   // it needs ucx_perftest
	setting
}

// sample is what one run measured. Only some programs count allocations.
type sample struct{ figure, allocs float64 }

func (s subject) command(smoke bool) string {
	if smoke {
		s.size = cmp.Or(s.smoke, smokeSize)
	}
	return s.program + " " + fmt.Sprintf(s.args, s.size)
}

func (s subject) networked() bool { return s.program != "pools" }

func (s subject) measure(ctx context.Context, bin string, smoke bool) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	argv := strings.Fields(s.command(smoke))
	argv[0] = filepath.Join(bin, argv[0])
	if s.networked() {
		argv = slices.Concat(s.inNamespace(), argv)
	}
	out, err := whileBusy(ctx, s.busy, func() (string, error) { return output(ctx, argv...) })
	if err != nil {
		return sample{}, fmt.Errorf("%s: %w", s.command(smoke), err)
	}
	if s.field != "" {
		return parseField(out, s.field)
	}
	return parse(out)
}

// output returns a command's standard output, or an error with all that it printed.
func output(ctx context.Context, argv ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("%w\n%s%s", err, out, stderr.Bytes())
	}
	return string(out), nil
}

// result matches a Go benchmark's line, or else a line with a figure and perhaps allocations.
var result = regexp.MustCompile(`(?m)([\d.]+) ns/op.*\s(\d+) allocs/op|^([\d.]+)(?: ([\d.]+))?$`)

func parse(out string) (s sample, _ error) {
	if m := result.FindStringSubmatch(out); m != nil {
		s.figure, _ = strconv.ParseFloat(m[1]+m[3], 64) // checked below
		s.allocs, _ = strconv.ParseFloat(m[2]+m[4], 64) // 0 if absent
	}
	if s.figure <= 0 {
		return s, fmt.Errorf("no figure in the output %q", out)
	}
	return s, nil
}

// parseField reads a JSON array of one row.
func parseField(out, field string) (s sample, _ error) {
	var rows []map[string]any
	err := json.Unmarshal([]byte(out), &rows)
	if err == nil && len(rows) == 1 {
		s.figure, _ = rows[0][field].(float64) // checked below
	}
	if s.figure <= 0 {
		return s, fmt.Errorf("no %s in the output %q", field, out)
	}
	return s, nil
}

// history has each subject's samples, in the order of the rounds.
type history map[subject][]sample

func (h history) figures(s subject) (figures []float64) {
	for _, got := range h[s] {
		figures = append(figures, got.figure)
	}
	return figures
}

// results has each subject's medians.
type results map[subject]sample

func (h history) medians() results {
	r := results{}
	for s, samples := range h {
		var allocs []float64
		for _, got := range samples {
			allocs = append(allocs, got.allocs)
		}
		r[s] = sample{median(h.figures(s)), median(allocs)}
	}
	return r
}

// interleave measures each subject once in a round, in alternating order, so that a
// change in the machine's speed reaches them all. Long runs skip every other round.
func interleave(subjects []subject, rounds int, measure func(round int, s subject) (sample, error)) (history, error) {
	all := history{}
	order := slices.Clone(subjects)
	for round := range rounds {
		for _, s := range order {
			if s.size == long && round%2 == 1 {
				continue
			}
			got, err := measure(round, s)
			if err != nil {
				return nil, err
			}
			all[s] = append(all[s], got)
		}
		slices.Reverse(order)
	}
	return all, nil
}

func median(values []float64) float64 {
	values = slices.Sorted(slices.Values(values))
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
