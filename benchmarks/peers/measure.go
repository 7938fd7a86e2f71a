package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// subject is one figure of a run.
type subject struct {
	label string
	run
	field  string
	halved bool // The program counts each way of a round trip.
}

// figures are what one run measured, by the names that wvsim's JSON has or would have.
type figures map[string]float64

// otherFormats match the output of a Go benchmark, ucx_perftest, whose last column
// is the rate over the whole run, and the C programs.
var otherFormats = []*regexp.Regexp{
	regexp.MustCompile(`(?P<ns>[\d.]+) ns/op.*\s(?P<allocations>\d+) allocs/op`),
	regexp.MustCompile(`(?m)^ *\d+,.*, *(?P<per_second>[\d.]+)$`),
	regexp.MustCompile(`^(?P<per_second>[\d.]+)\n$`),
}

// parse reads a JSON array of one row, or one of the other formats. It must have the wanted fields.
func parse(out string, wanted []string) (figures, error) {
	got := figures{}
	var rows []map[string]any
	if err := json.Unmarshal([]byte(out), &rows); err == nil && len(rows) == 1 {
		for name, value := range rows[0] {
			got[name], _ = value.(float64) // The others are no figures.
		}
	}
	for _, format := range otherFormats {
		for i, text := range format.FindStringSubmatch(out) {
			got[format.SubexpNames()[i]], _ = strconv.ParseFloat(text, 64) // The first is the whole match.
		}
	}
	for _, field := range wanted {
		if figure, found := got[field]; !found || field == rate && figure <= 0 {
			return nil, fmt.Errorf("no %s in the output %q", field, out)
		}
	}
	return got, nil
}

// history has each run's figures, in the order of the rounds.
type history map[run][]figures

// interleave makes each run once in a round, in alternating order, so that a
// change in the machine's speed reaches them all.
func interleave(runs []run, rounds int, measure func(round int, _ run) (figures, error)) (history, error) {
	all, order := history{}, slices.Clone(runs)
	for round := range rounds {
		for _, r := range order {
			got, err := measure(round, r)
			if err != nil {
				return nil, err
			}
			all[r] = append(all[r], got)
		}
		slices.Reverse(order)
	}
	return all, nil
}

func (h history) figures(s subject) (figures []float64) {
	for _, got := range h[s.run] {
		figure := got[s.field]
		if s.halved {
			figure /= 2
		}
		figures = append(figures, figure)
	}
	return figures
}

// ratios divides each run of s by the baseline's run of the same round.
func (h history) ratios(s, baseline subject) []float64 {
	ratios := h.figures(s)
	for round, theirs := range h.figures(baseline) {
		ratios[round] /= theirs
	}
	return ratios
}

func median(values []float64) float64 {
	values = slices.Sorted(slices.Values(values))
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
