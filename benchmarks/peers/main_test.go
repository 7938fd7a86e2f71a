package main

import (
	"encoding/xml"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for out, want := range map[string]figures{
		"12345\n": {rate: 12345},
		`[{"op": "send", "per_second": 12.5, "p99_us": 3}]`:                               {rate: 12.5, "p99_us": 3},
		"cpu: 2.1\nBenchmarkPond-2 \t 500\t 103.5 ns/op\t 24 B/op\t 12 allocs/op\nPASS\n": {"ns": 103.5, "allocations": 12},
		"iterations,lat,rate\n   200, 1.5, 4000\n":                                        {rate: 4000},
	} {
		got, err := parse(out, slices.Collect(maps.Keys(want)))
		require.NoError(t, err)
		assert.Subset(t, got, want)
	}
	for _, out := range []string{"", "PASS\n", "0\n", "inf\n", "[]", `[{"op": "send"}]`, `[{"per_second": 1}, {"per_second": 2}]`} {
		_, err := parse(out, []string{rate})
		assert.Error(t, err, out)
	}
}

func TestInterleaveAlternatesTheOrder(t *testing.T) {
	a, b := run{client: "a"}, run{client: "b"}
	var order string
	all, err := interleave([]run{a, b}, 3, func(round int, r run) (figures, error) {
		order += r.client
		return figures{rate: []float64{90, 1, 2}[round]}, nil
	})
	require.NoError(t, err)
	assert.Equal(t, "ab"+"ba"+"ab", order)
	assert.Equal(t, 2.0, median(all.figures(subject{run: a, field: rate})))
	assert.Equal(t, 46.0, median([]float64{90, 2}))
}

// set gives s these figures, one for each round.
func (h history) set(s subject, values ...float64) {
	for round, value := range values {
		if round == len(h[s.run]) {
			h[s.run] = append(h[s.run], figures{})
		}
		h[s.run][round][s.field] = value
	}
}

// madeUp gives every subject of the chosen rows the figures 100, 200 and 400.
func madeUp(t *testing.T, from []row, names string) ([]row, history) {
	rows, err := selectRows(from, names)
	require.NoError(t, err)
	all := history{}
	for _, r := range rows {
		for _, s := range r.subjects() {
			all.set(s, 100, 200, 400)
		}
	}
	return rows, all
}

func TestTableJudgesEachRoundAgainstTheBestRival(t *testing.T) {
	rows, all := madeUp(t, rateRows, "iwarp-10k,queue*,auto-streams,million-close")
	all.set(rows[0].wv, 210, 420, 840)
	all.set(rows[0].rivals[2], 200, 400, 800)
	all.set(rows[0].others[0], 900, 900, 900)
	all.set(rows[1].wv, 50, 100, 200)
	all.set(rows[2].others[0], 0, 0, 0)
	all.set(onLink, 900, 1200, 1600)
	got := table(rows, all, false)
	assert.Contains(t, got, "| 420 /s | at least 1.1: **missed** | libfabric net | 400 /s | 1.05 (1.05 to 1.05) |")
	assert.Contains(t, got, "| 100.0 ns | at most 1: met | a buffered channel |")
	assert.Contains(t, got, "| at most 0: **missed** | a buffered channel | 0 |  |")
	assert.Contains(t, got, "| 1200 /s | at least 5: met | yamux | 200 /s | 6.00 (4.00 to 9.00) |")
	assert.Contains(t, got, "| 200.00 s (100.00 s to 400.00 s) | at most 5: **missed** | | | |")
	assert.NotRegexp(t, "met|missed", table(rows, all, true))
}

func TestUCXCountsBothWaysOfARoundTrip(t *testing.T) {
	rows, all := madeUp(t, dataRows, "iwarp-trips,iwarp-write-57")
	assert.Regexp(t, `round trips .* UCX tcp \| 100 /s .*\n.*Writes .* UCX tcp \| 200 /s`, table(rows, all, false))
}

func TestSelectRows(t *testing.T) {
	rows, err := selectRows(rateRows, "SIM, async-sim")
	require.NoError(t, err)
	runs, _ := runsOf(rows)
	assert.Len(t, runs, 3, "they share the async run")
	_, err = selectRows(rateRows, "tcp")
	assert.ErrorContains(t, err, "iwarp-10k")
}

func TestAPatternSelectsAllTheRowsOfATransport(t *testing.T) {
	for _, from := range [][]row{rateRows, dataRows, connRows} {
		rows, err := selectRows(from, "auto*")
		require.NoError(t, err)
		for _, r := range rows {
			assert.Contains(t, r.wv.client, " auto", r.name)
			same, _ := selectRows(from, r.name)
			assert.Len(t, same, 1, r.name)
		}
	}
}

func TestEveryFigureHasAFormat(t *testing.T) {
	for _, r := range slices.Concat(rateRows, dataRows, connRows) {
		assert.Contains(t, formats, r.wv.field, r.name)
	}
}

func TestCharts(t *testing.T) {
	for want, c := range map[string]struct {
		rows   []row
		panels []panel
		name   string
	}{"wv, shm": {rateRows, ratePanels, "shm"}, "wv, batched": {dataRows, dataPanels, "shm-write-4k-batched"}} {
		rows, all := madeUp(t, c.rows, "all")
		fast, _ := madeUp(t, c.rows, c.name)
		all.set(fast[0].wv, 65_400, 65_400, 65_400)
		svg := drawChart(c.panels, rows, all)
		assert.NoError(t, xml.Unmarshal([]byte(svg), new(struct{})))
		assert.Regexp(t, want+`</text>\n.*>65.4k \(327.00`, svg)
		assert.NotRegexp(t, `\bsim\b`, svg)
		assert.NoError(t, checkChart("a.svg", c.panels, c.rows))
	}
	assert.ErrorContains(t, checkChart("a.svg", ratePanels, rateRows[1:]), "iwarp-10k")
}
