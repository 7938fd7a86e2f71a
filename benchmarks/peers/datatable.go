package main

import (
	"fmt"
	"slices"
	"strings"
)

// dataTable returns the results of the data path in Markdown. A smoke run gets no verdicts.
func dataTable(rows []row, all history, smoke bool) string {
	var b strings.Builder
	b.WriteString("| Work | Beside | Baseline | Single | Ratio | Target | Batched | Ratio | Target |\n|---|---|--:|--:|--:|---|--:|--:|---|\n")
	for _, r := range rows {
		b.WriteString(tableLine(slices.Concat(r.leadingCells(all),
			r.dataCells(all, r.wv, r.target, smoke), r.dataCells(all, r.batched, r.batchedTarget, smoke))...))
	}
	return b.String()
}

// connTable returns the results of rdmanet in the same way.
func connTable(rows []row, all history, smoke bool) string {
	var b strings.Builder
	b.WriteString("| Work | Beside | Baseline | rdmanet | Ratio | Target |\n|---|---|--:|--:|--:|---|\n")
	for _, r := range rows {
		b.WriteString(tableLine(slices.Concat(r.leadingCells(all), r.dataCells(all, r.wv, r.target, smoke))...))
	}
	return b.String()
}

// leadingCells returns the title, and the label and figure of the baseline if there is one.
func (r row) leadingCells(all history) []string {
	baselines := r.baselines()
	if len(baselines) == 0 {
		return []string{r.title, "", ""}
	}
	return []string{r.title, baselines[0].label, fmt.Sprintf(r.unit.format, median(all.figures(baselines[0])))}
}

// dataCells returns the figure, ratio and target of s. Each run is divided by the rival's of
// the same round. In a row with no rival, the target applies to the figure itself.
// A target of 0 is none.
func (r row) dataCells(all history, s subject, target float64, smoke bool) []string {
	if s == (subject{}) {
		return []string{"", "", ""}
	}
	judged := all.figures(s)
	figure, ratio := fmt.Sprintf(r.unit.format, median(judged)), ""
	for _, rival := range r.rivals {
		judged = all.ratios(s, rival)
		ratio = fmt.Sprintf("%.2f (%.2f to %.2f)", median(judged), slices.Min(judged), slices.Max(judged))
	}
	if target == 0 {
		return []string{figure, ratio, ""}
	}
	goal, met := r.unit.judge(median(judged), target)
	if !smoke {
		goal += ": " + verdict(met, smoke)
	}
	return []string{figure, ratio, goal}
}
