package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for out, want := range map[string]sample{
		"12345\n":       {12345, 0},
		"300000 17.5\n": {300000, 17.5},
		"cpu: 2.1\nBenchmarkPond-2 \t 500\t 103.5 ns/op\t 24 B/op\t 12 allocs/op\nPASS\n": {103.5, 12},
	} {
		got, err := parse(out)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, out := range []string{"", "PASS\n", "0\n", "inf\n"} {
		_, err := parse(out)
		assert.Error(t, err, out)
	}
}

func TestInterleaveTakesMedians(t *testing.T) {
	a, b, slow := subject{label: "a"}, subject{label: "b"}, subject{label: "L", size: long}
	var order string
	r, err := interleave([]subject{a, b, slow}, 3, func(round int, s subject) (sample, error) {
		order += s.label
		return sample{figure: []float64{90, 1, 2}[round]}, nil
	})
	require.NoError(t, err)
	assert.Equal(t, "abL"+"ba"+"abL", order)
	assert.Equal(t, results{a: {figure: 2}, b: {figure: 2}, slow: {figure: 46}}, r.medians())
}

// madeUp gives every subject a figure of 10,000, apart from those given.
func madeUp(r results) results {
	for _, s := range subjectsOf(allRows) {
		if _, ok := r[s]; !ok {
			r[s] = sample{figure: 10_000}
		}
	}
	return r
}

func TestTableJudgesAgainstTheBestRival(t *testing.T) {
	all := history{}
	for s, got := range madeUp(results{
		iwarpShort.wv: {figure: 21_000}, libfabric("net", short): {figure: 20_000},
		iwarpLong.wv: {figure: 17_000}, kernel(long): {figure: 40_000},
		pool("workqueue", "WorkQueue"): {5000, 1},
	}) {
		all[s] = []sample{got}
	}
	for _, s := range subjectsOf([]row{streamsRow}) {
		all[s] = []sample{{figure: 100}, {figure: 200}, {figure: 400}}
	}
	all[streamsRow.wv] = []sample{{figure: 900}, {figure: 1200}, {figure: 1600}}
	rows, err := selectRows(allRows, "iwarp-*,queue,mux-streams,million-close")
	require.NoError(t, err)
	got := table(rows, all, false)
	assert.Contains(t, got, "| 1200 /s | yamux | 200 /s | 6.00 (4.00 to 9.00) | at least 5 | met |")
	assert.Contains(t, got, "| 10000.00 s |  |  |  | at most 5 | **missed** |")
	assert.Contains(t, got, "| 21000 /s | libfabric net | 20000 /s | 1.05 | at least 1.1 | **missed** |")
	assert.Contains(t, got, "| 17000 /s | Go's net | 10000 /s | 1.70 | at least 1.7 | met |")
	assert.Contains(t, got, "| 0.50 | at most 1 | met |")
	assert.Contains(t, got, "| allocations per item | 1 | a buffered channel, pond, errgroup, ants | 0, 0, 0, 0 |  | at most 0 | **missed** |")
}

func TestSelectRows(t *testing.T) {
	rows, err := selectRows(allRows, "SIM, async-sim")
	require.NoError(t, err)
	assert.Len(t, subjectsOf(rows), 3, "they share the async run")
	_, err = selectRows(allRows, "tcp")
	assert.ErrorContains(t, err, "iwarp-10k")
}

func TestParseField(t *testing.T) {
	got, err := parseField(`[{"op": "send", "per_second": 12.5, "p99_us": 3}]`, "p99_us")
	require.NoError(t, err)
	assert.Equal(t, sample{figure: 3}, got)
	for _, out := range []string{"", "[]", `[{"op": "send"}]`, `[{"p99_us": 1}, {"p99_us": 2}]`} {
		_, err := parseField(out, "p99_us")
		assert.Error(t, err, out)
	}
}

func TestDataTablePairsTheRunsOfARound(t *testing.T) {
	rows, err := selectRows(dataRows, "iwarp-trips,SHM-p99-b*,*-pool")
	require.NoError(t, err)
	require.Len(t, rows, 3)
	all := history{}
	for _, s := range subjectsOf(rows) {
		all[s] = []sample{{figure: 100}, {figure: 200}, {figure: 400}}
	}
	all[rows[0].wv] = []sample{{figure: 300}, {figure: 100}, {figure: 240}}
	got := dataTable(rows, all, false)
	assert.Contains(t, got, "| UCX tcp | 200 /s | 240 /s | 0.60 (0.50 to 3.00) | at least 0.8: **missed** | 200 /s | 1.00 (1.00 to 1.00) | at least 0.9: met |")
	assert.Contains(t, got, "| 200.0 µs | 1.00 (1.00 to 1.00) | at most 2: met |")
	assert.Contains(t, got, "| 200 B |  | at most 8192: met |")
	assert.NotRegexp(t, "met|missed", dataTable(rows, all, true))
}

func TestCharts(t *testing.T) {
	all := history{}
	for _, s := range subjectsOf(slices.Concat(allRows, dataRows)) {
		all[s] = []sample{{figure: 10_000}}
	}
	all[shmRow.wv], all[dataRow("shm-trips").batched] = []sample{{figure: 65_400}}, []sample{{figure: 65_400}}
	for _, panels := range [][]panel{ratePanels, dataPanels} {
		path := filepath.Join(t.TempDir(), "chart.svg")
		require.NoError(t, drawChart(path, panels, all))
		svg, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Contains(t, string(svg), "65.4k  (6.54")
		assert.Contains(t, string(svg), "sans-serif")
		assert.NotRegexp(t, `\bsim\b`, string(svg))
	}
	assert.NoError(t, checkChart("a.svg", ratePanels, allRows))
	assert.ErrorContains(t, checkChart("a.svg", ratePanels, allRows[1:]), "iwarp-10k")
}
