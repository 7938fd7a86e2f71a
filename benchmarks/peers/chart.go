package main

import (
	"bytes"
	"errors"
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// panel is one part of a chart.
type panel struct {
	title, wv string
	row       row
}

// ratePanels leaves sim out: it is no wire, and its rate is not one that a service can get.
var ratePanels = []panel{
	{"New TCP connections a second, 10,000 in a run", "wv, iwarp", iwarpShort},
	{"New TCP connections a second, 60,000 in a run", "wv, iwarp", iwarpLong},
	{"Connections a second on one shared TCP connection", "wv, mux", streamsRow},
	{"Connections a second within one host", "wv, shm", shmRow},
}

var dataPanels = []panel{
	{"4 KiB Writes a second over TCP", "wv", dataRow("iwarp-write-4k")},
	{"64-byte round trips a second over TCP", "wv", dataRow("iwarp-trips")},
	{"The same on 1,000 connections", "wv", dataRow("iwarp-trips-1000")},
	{"4 KiB Writes a second in shared memory", "wv", dataRow("shm-write-4k")},
	{"64-byte round trips a second in shared memory", "wv", dataRow("shm-trips")},
}

func dataRow(name string) row {
	return dataRows[slices.IndexFunc(dataRows, func(r row) bool { return r.name == name })]
}

func (p panel) subjects() []subject { return subjectsOf([]row{p.row}) }

var (
	wvColor    = color.RGBA{R: 0x1f, G: 0x6f, B: 0xc5, A: 0xff}
	rivalColor = color.Gray{Y: 0x98}
	limitColor = color.Gray{Y: 0xdc}
	sans       = font.Font{Typeface: "Liberation", Variant: "Sans"}
)

const barPitch vg.Length = 19

func chartFormat(path string) string {
	return strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
}

// checkChart comes before the measurements, which take minutes.
func checkChart(path string, panels []panel, rows []row) error {
	switch format := chartFormat(path); {
	case path == "":
		return nil
	case format != "svg" && format != "png":
		return fmt.Errorf("-chart is %q, want a name that ends in .svg or .png", path)
	case len(panels) == 0:
		return errors.New("-conn has no chart")
	}
	for _, p := range panels {
		if !slices.ContainsFunc(rows, func(r row) bool { return r.name == p.row.name }) {
			return fmt.Errorf("the chart needs the row %s", p.row.name)
		}
	}
	return nil
}

// drawChart gives each panel a scale of its own.
func drawChart(path string, panels []panel, all history) error {
	const width, margin, heading vg.Length = 480, 10, 34
	height := func(p panel) vg.Length { return heading + barPitch*vg.Length(len(p.subjects())) }
	total := margin
	for _, p := range panels {
		total += height(p)
	}
	canvas, err := draw.NewFormattedCanvas(width, total, chartFormat(path))
	if err != nil {
		return err
	}
	page := draw.New(canvas)
	page.SetColor(color.White) // or the text vanishes on a dark page
	page.Fill(page.Path())
	top := total - margin
	for _, p := range panels {
		bars, err := p.plot(all)
		if err != nil {
			return err
		}
		title := bars.Title.TextStyle
		title.Font, title.XAlign = font.From(sans, 12), draw.XLeft
		page.FillText(title, vg.Point{X: margin, Y: top}, p.title)
		bars.Draw(draw.Crop(page, margin, -margin, top-height(p)+14, top-total-20))
		top -= height(p)
	}
	var file bytes.Buffer
	if _, err := canvas.WriteTo(&file); err != nil {
		return err
	}
	// An SVG only names its font, and many readers lack this one.
	named := bytes.ReplaceAll(file.Bytes(), []byte("font-family:Liberation Sans"), []byte("font-family:Liberation Sans,Arial,sans-serif"))
	return os.WriteFile(path, named, 0o644)
}

// plot has a bar for each subject, with wv's at the top. Names stand left of 0 and
// figures right of the bars, so that it needs no axes and all panels line up.
func (p panel) plot(all history) (*plot.Plot, error) {
	bars, r := plot.New(), all.medians()
	bars.HideAxes()
	var texts plotter.XYLabels
	var scale float64
	for _, s := range p.subjects() {
		scale = max(scale, r[s].figure)
	}
	for i, s := range p.subjects() {
		bar, err := plotter.NewBarChart(plotter.Values{r[s].figure}, barPitch-5)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(-i), 0, rivalColor
		name, figure := s.label, fmt.Sprintf("%.1fk", r[s].figure/1000)
		if s == p.row.wv || s == p.row.batched {
			best := p.row.best(r)
			name, bar.Color = p.wv, wvColor
			if s == p.row.batched {
				name += ", batched"
			}
			figure += fmt.Sprintf("  (%.2f × %s)", median(all.ratios(s, best)), best.label)
		} else if slices.Contains(p.row.others, s) {
			bar.Color = limitColor
		}
		bars.Add(bar)
		texts.XYs = append(texts.XYs, plotter.XY{X: -0.42 * scale, Y: bar.XMin}, plotter.XY{X: r[s].figure + 0.015*scale, Y: bar.XMin})
		texts.Labels = append(texts.Labels, name, figure)
	}
	labels, err := plotter.NewLabels(texts)
	if err != nil {
		return nil, err
	}
	for i := range labels.TextStyle {
		labels.TextStyle[i].Font, labels.TextStyle[i].YAlign = font.From(sans, 10), draw.YCenter
	}
	bars.Add(labels)
	bars.X.Min, bars.X.Max = -0.42*scale, 1.75*scale
	return bars, nil
}
