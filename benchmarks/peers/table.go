package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// table returns the results in Markdown. A smoke run gets no verdicts.
func table(rows []row, all history, smoke bool) string {
	var b strings.Builder
	r := all.medians()
	b.WriteString("| Measure | wv | Beside | Baseline | Ratio | Target | Result |\n|---|--:|---|--:|--:|---|---|\n")
	line := func(cells ...string) { b.WriteString(tableLine(cells...)) }
	for _, row := range rows {
		own := r[row.wv]
		figure := func(s subject) string { return fmt.Sprintf(row.unit.format, r[s].figure) }
		ratio := func(s subject) string {
			return fmt.Sprintf("%.2f", median(all.ratios(row.wv, s))) + span("%.2f", all.ratios(row.wv, s))
		}
		if len(row.rivals) == 0 {
			goal, met := row.unit.judge(own.figure, row.target)
			line(row.title, figure(row.wv)+span(row.unit.format, all.figures(row.wv)), "", "", "", goal, verdict(met, smoke))
			continue
		}
		best := row.best(r)
		rest := slices.DeleteFunc(row.baselines(), func(s subject) bool { return s == best })
		goal, met := row.unit.judge(median(all.ratios(row.wv, best)), row.target)
		line(row.title, figure(row.wv), best.label, figure(best), ratio(best), goal, verdict(met, smoke))
		for _, s := range rest {
			line("", "", s.label, figure(s), ratio(s), "", "")
		}
		if a := row.allocs; a != nil {
			var labels, counts []string
			for _, s := range row.baselines() {
				if s.program == row.wv.program { // which counts allocations
					labels, counts = append(labels, s.label), append(counts, fmt.Sprint(r[s].allocs))
				}
			}
			line("allocations per "+a.per, fmt.Sprint(own.allocs), strings.Join(labels, ", "), strings.Join(counts, ", "),
				"", fmt.Sprint("at most ", a.most), verdict(own.allocs <= a.most, smoke))
		}
	}
	return b.String()
}

// ratios divides each run of s by the baseline's run of the same round.
func (h history) ratios(s, baseline subject) []float64 {
	ratios := h.figures(s)
	for round, theirs := range h.figures(baseline) {
		ratios[round] /= theirs
	}
	return ratios
}

// span gives the range of several values, to follow their median.
func span(format string, values []float64) string {
	if len(values) < 2 {
		return ""
	}
	return fmt.Sprintf(" ("+format+" to "+format+")", slices.Min(values), slices.Max(values))
}

func tableLine(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func verdict(met, smoke bool) string {
	switch {
	case smoke:
		return ""
	case met:
		return "met"
	}
	return "**missed**"
}

// best returns the rival that is hardest to beat.
func (r row) best(got results) subject {
	byFigure := func(a, b subject) int { return cmp.Compare(got[a].figure, got[b].figure) }
	if r.unit.lessIsBest {
		return slices.MinFunc(r.rivals, byFigure)
	}
	return slices.MaxFunc(r.rivals, byFigure)
}
