package main

import (
	"os"
	"path/filepath"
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
	assert.Equal(t, results{a: {figure: 2}, b: {figure: 2}, slow: {figure: 46}}, r)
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
	got := table(allRows, madeUp(results{
		iwarpShort.wv: {figure: 21_000}, libfabric("net", short): {figure: 20_000},
		iwarpLong.wv: {figure: 17_000}, kernel(long): {figure: 40_000},
		pool("workqueue", "WorkQueue"): {5000, 1},
	}), false)
	assert.Contains(t, got, "| 21000 /s | libfabric net | 20000 /s | 1.05 | at least 1.1 | **missed** |")
	assert.Contains(t, got, "| 17000 /s | Go's net | 10000 /s | 1.70 | at least 1.7 | met |")
	assert.Contains(t, got, "| 0.50 | at most 1 | met |")
	assert.Contains(t, got, "| allocations per item | 1 | a buffered channel, pond, errgroup, ants | 0, 0, 0, 0 |  | at most 0 | **missed** |")
}

func TestSelectRows(t *testing.T) {
	rows, err := selectRows("SIM, async-sim")
	require.NoError(t, err)
	assert.Len(t, subjectsOf(rows), 3, "they share the async run")
	_, err = selectRows("tcp")
	assert.ErrorContains(t, err, "iwarp-10k")
}

func TestChart(t *testing.T) {
	r := madeUp(results{shmRow.wv: {figure: 65_400}})
	require.True(t, canDraw(r))
	path := filepath.Join(t.TempDir(), "rates.svg")
	require.NoError(t, drawChart(path, r))
	svg, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Contains(t, string(svg), "65.4k")
	assert.Contains(t, string(svg), "sans-serif")
	assert.NotRegexp(t, `\bsim\b`, string(svg))

	delete(r, kernel(long))
	assert.False(t, canDraw(r))
}
