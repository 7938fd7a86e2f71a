package main

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// row compares wv with its rivals. The target applies to the best of them.
type row struct {
	name, title string
	wv          subject
	target      float64 // a ratio of wv's figure to the rival's, or with no rival the figure itself
	rivals      []subject
	others      []subject // shown, but not part of the target
}

func newRow(name, title string, wv subject, target float64, rivals ...subject) row {
	return row{name: name, title: title, wv: wv, target: target, rivals: rivals}
}

func (r row) alsoBeside(others ...subject) row {
	r.others = others
	return r
}

// of returns the row for another figure of the same runs.
func (r row) of(field string) row {
	r.wv.field, r.rivals, r.others = field, slices.Clone(r.rivals), slices.Clone(r.others)
	for _, baselines := range [][]subject{r.rivals, r.others} {
		for i := range baselines {
			baselines[i].field = field
		}
	}
	return r
}

func (r row) subjects() []subject { return slices.Concat([]subject{r.wv}, r.rivals, r.others) }

// formats has each field's. A rate is the only figure of which more is better.
var formats = map[string]string{
	rate: "%.0f /s", "ns": "%.1f ns", "p99_us": "%.1f µs", "us_each": "%.1f µs", "close_seconds": "%.2f s",
	"bytes": "%.0f B", "heap_bytes": "%.0f B", "bytes_each": "%.0f B", "allocations": "%.4g",
}

const rate = "per_second"

// ranked returns the rivals with the one that is hardest to beat first.
func (r row) ranked(all history) []subject {
	return slices.SortedStableFunc(slices.Values(r.rivals), func(a, b subject) int {
		if r.wv.field == rate {
			a, b = b, a
		}
		return cmp.Compare(median(all.figures(a)), median(all.figures(b)))
	})
}

// table returns the results in Markdown. A smoke run gets no verdicts.
func table(rows []row, all history, smoke bool) string {
	text := "| Measure | wv | Target | Beside | Baseline | Ratio |\n|---|--:|---|---|--:|--:|\n"
	for _, r := range rows {
		format, rivals, judged := formats[r.wv.field], r.ranked(all), all.figures(r.wv)
		own := spread(format, judged)
		if len(rivals) > 0 {
			own, judged = fmt.Sprintf(format, median(judged)), all.ratios(r.wv, rivals[0])
		}
		start := fmt.Sprintf("| %s | %s | %s |", r.title, own, r.verdict(median(judged), smoke))
		if len(r.subjects()) == 1 {
			text += start + " | | |\n"
		}
		for _, s := range slices.Concat(rivals, r.others) {
			ratio := ""
			if slices.Min(all.figures(s)) > 0 {
				ratio = spread("%.2f", all.ratios(r.wv, s))
			}
			text += fmt.Sprintf("%s %s | "+format+" | %s |\n", start, s.label, median(all.figures(s)), ratio)
			start = "| | | |"
		}
	}
	return text
}

// spread gives the median of some values, and their range if there are several.
func spread(format string, values []float64) string {
	if len(values) == 1 {
		return fmt.Sprintf(format, values[0])
	}
	return fmt.Sprintf(format+" ("+format+" to "+format+")", median(values), slices.Min(values), slices.Max(values))
}

func (r row) verdict(got float64, smoke bool) string {
	goal, met := fmt.Sprint("at most ", r.target), got <= r.target
	if r.wv.field == rate {
		goal, met = fmt.Sprint("at least ", r.target), got >= r.target
	}
	switch {
	case smoke:
		return ""
	case met:
		return goal + ": met"
	}
	return goal + ": **missed**"
}

func rowNames(rows []row) string {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	return strings.Join(names, ", ")
}

// selectRows takes names separated by commas, in which * stands for any text.
func selectRows(from []row, names string) (rows []row, _ error) {
	if strings.EqualFold(names, "all") {
		return from, nil
	}
	for name := range strings.SplitSeq(strings.ToLower(names), ",") {
		before := len(rows)
		for _, r := range from {
			matches, _ := path.Match(strings.TrimSpace(name), r.name) // A bad pattern matches nothing.
			if matches {
				rows = append(rows, r)
			}
		}
		if len(rows) == before {
			return nil, fmt.Errorf("unknown row %q: want all, or some of %s", name, rowNames(from))
		}
	}
	return rows, nil
}

// runsOf lists once each run that the rows need, and the fields that they need of it.
func runsOf(rows []row) (runs []run, fields map[run][]string) {
	fields = map[run][]string{}
	for _, r := range rows {
		for _, s := range r.subjects() {
			if fields[s.run] == nil {
				runs = append(runs, s.run)
			}
			fields[s.run] = append(fields[s.run], s.field)
		}
	}
	return runs, fields
}
