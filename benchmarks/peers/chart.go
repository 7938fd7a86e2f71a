package main

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"path/filepath"
	"slices"
	"strings"
)

// panel is one part of a chart. It shows a row, and that row's batched calls if it has any.
type panel struct{ title, wv, row string }

// ratePanels leaves sim out: it is no wire, and its rate is not one that a service can get.
var ratePanels = []panel{
	{"New TCP connections a second, 10,000 in a run", "wv, iwarp", "iwarp-10k"},
	{"New TCP connections a second, 60,000 in a run", "wv, iwarp", "iwarp-60k"},
	{"Connections a second on one shared TCP connection", "wv, auto:tcp", "auto-streams"},
	{"Connections a second within one host", "wv, shm", "shm"},
}

var dataPanels = []panel{
	{"57-byte Sends a second on auto:tcp, beside UCX's Writes", "wv", "auto-send-57"},
	{"57-byte round trips a second on auto:tcp", "wv", "auto-trips"},
	{"The same on 1,000 connections", "wv", "auto-trips-1000"},
	{"4 KiB Writes a second in shared memory", "wv", "shm-write-4k"},
	{"57-byte round trips a second in shared memory", "wv", "shm-trips"},
}

// checkChart comes before the measurements, which take minutes.
func checkChart(path string, panels []panel, rows []row) error {
	switch {
	case path == "":
		return nil
	case !strings.EqualFold(filepath.Ext(path), ".svg"):
		return fmt.Errorf("-chart is %q, want a name that ends in .svg", path)
	case len(panels) == 0:
		return errors.New("-conn has no chart")
	}
	for _, p := range panels {
		if _, err := selectRows(rows, p.row); err != nil {
			return fmt.Errorf("the chart needs the row %s", p.row)
		}
	}
	return nil
}

type bar struct {
	name, colour, remark string
	figure               float64
}

// bars has wv's at the top.
func (p panel) bars(rows []row, all history) (bars []bar) {
	const wvColour, rivalColour, limitColour = "#1f6fc5", "#989898", "#dcdcdc"
	var shown row
	for _, r := range rows {
		if variant, _ := strings.CutPrefix(r.name, p.row); r.name == p.row || variant == "-batched" {
			best := r.ranked(all)[0]
			remark := fmt.Sprintf(" (%.2f × %s)", median(all.ratios(r.wv, best)), best.label)
			shown, bars = r, append(bars, bar{p.wv + strings.Replace(variant, "-", ", ", 1), wvColour, remark, median(all.figures(r.wv))})
		}
	}
	for _, s := range shown.rivals {
		bars = append(bars, bar{s.label, rivalColour, "", median(all.figures(s))})
	}
	for _, s := range shown.others {
		bars = append(bars, bar{s.label, limitColour, "", median(all.figures(s))})
	}
	return bars
}

// drawChart returns an SVG in which each panel has a scale of its own. Names stand left of the bars
// and figures right of them, so that it needs no axes.
func drawChart(panels []panel, rows []row, all history) string {
	const width, margin, zero, longest, pitch = 480, 10, 100, 210, 19
	var body strings.Builder
	y := margin
	text := func(x float64, size int, s string) {
		fmt.Fprintf(&body, `<text x="%.1f" y="%d" font-size="%d">%s</text>`+"\n", x, y+11, size, html.EscapeString(s))
	}
	for _, p := range panels {
		text(margin, 12, p.title)
		bars := p.bars(rows, all)
		most := slices.MaxFunc(bars, func(a, b bar) int { return cmp.Compare(a.figure, b.figure) }).figure
		for _, b := range bars {
			y += pitch
			length := longest * b.figure / most
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n", zero, y, length, pitch-5, b.colour)
			text(margin, 10, b.name)
			text(zero+length+4, 10, fmt.Sprintf("%.1fk%s", b.figure/1000, b.remark))
		}
		y += pitch + 14
	}
	// Without a white ground, the text vanishes on a dark page.
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]dpt" height="%[2]dpt" viewBox="0 0 %[1]d %[2]d" font-family="Liberation Sans,Arial,sans-serif">
<rect width="%[1]d" height="%[2]d" fill="white"/>
%[3]s</svg>
`, width, y, &body)
}
