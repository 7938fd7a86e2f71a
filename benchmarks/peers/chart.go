package main

import (
	"bytes"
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

// panels leaves sim out: it is no wire, and its rate is not one that a service can get.
var panels = []struct {
	title, wv string
	row       row
}{
	{"Connections per second over loopback TCP, 10,000 in a run", "wv, iwarp", iwarpShort},
	{"Connections per second over loopback TCP, 60,000 in a run", "wv, iwarp", iwarpLong},
	{"Connections per second on one shared TCP connection (note the scale)", "wv, mux over iwarp", streamsRow},
	{"Connections per second within one host: shared memory beside TCP (note the scale)", "wv, shm", shmRow},
}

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

func checkChartName(path string) error {
	if f := chartFormat(path); path != "" && f != "svg" && f != "png" {
		return fmt.Errorf("-chart is %q, want a name that ends in .svg or .png", path)
	}
	return nil
}

func canDraw(r results) bool {
	for _, p := range panels {
		if _, ok := r[p.row.wv]; !ok || slices.ContainsFunc(p.row.baselines(), func(s subject) bool { return r[s].figure == 0 }) {
			return false
		}
	}
	return true
}

func drawChart(path string, r results) error {
	const width, margin, heading vg.Length = 560, 10, 34
	height := func(r row) vg.Length { return heading + barPitch*vg.Length(1+len(r.baselines())) }
	total, scale := margin, map[string]float64{} // panels of one transport share a scale
	for _, p := range panels {
		total += height(p.row)
		for _, s := range subjectsOf([]row{p.row}) {
			scale[p.wv] = max(scale[p.wv], r[s].figure)
		}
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
		bars, err := panel(p.wv, p.row, r, scale[p.wv])
		if err != nil {
			return err
		}
		title := bars.Title.TextStyle
		title.Font, title.XAlign = font.From(sans, 12), draw.XLeft
		page.FillText(title, vg.Point{X: margin, Y: top}, p.title)
		bars.Draw(draw.Crop(page, margin, -margin, top-height(p.row)+14, top-total-20))
		top -= height(p.row)
	}
	var file bytes.Buffer
	if _, err := canvas.WriteTo(&file); err != nil {
		return err
	}
	// An SVG only names its font, and many readers lack this one.
	named := bytes.ReplaceAll(file.Bytes(), []byte("font-family:Liberation Sans"), []byte("font-family:Liberation Sans,Arial,sans-serif"))
	return os.WriteFile(path, named, 0o644)
}

// panel has a bar for each subject, with wv's at the top. Names stand left of 0 and
// figures right of the bars, so that it needs no axes and all panels line up.
func panel(wvLabel string, of row, r results, scale float64) (*plot.Plot, error) {
	p := plot.New()
	p.HideAxes()
	var texts plotter.XYLabels
	subjects := subjectsOf([]row{of})
	for i, s := range subjects {
		bar, err := plotter.NewBarChart(plotter.Values{r[s].figure}, barPitch-5)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(-i), 0, rivalColor
		name, figure := s.label, fmt.Sprintf("%.1fk", r[s].figure/1000)
		if s == of.wv {
			best := of.best(r)
			name, bar.Color = wvLabel, wvColor
			figure += fmt.Sprintf("  (%.2f × %s)", r[s].figure/r[best].figure, best.label)
		} else if slices.Contains(of.others, s) {
			bar.Color = limitColor
		}
		p.Add(bar)
		texts.XYs = append(texts.XYs, plotter.XY{X: -0.3 * scale, Y: bar.XMin}, plotter.XY{X: r[s].figure + 0.015*scale, Y: bar.XMin})
		texts.Labels = append(texts.Labels, name, figure)
	}
	labels, err := plotter.NewLabels(texts)
	if err != nil {
		return nil, err
	}
	for i := range labels.TextStyle {
		labels.TextStyle[i].Font, labels.TextStyle[i].YAlign = font.From(sans, 10), draw.YCenter
	}
	p.Add(labels)
	p.X.Min, p.X.Max = -0.3*scale, 1.5*scale
	return p, nil
}
