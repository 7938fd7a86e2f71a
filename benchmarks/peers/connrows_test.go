package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConnTable(t *testing.T) {
	rows, err := selectRows(connRows(false), "shm-trips,shm-trips-1000,shm-http-64,iwarp-idle")
	require.NoError(t, err)
	all := history{}
	for _, s := range subjectsOf(rows) {
		all[s] = []sample{{figure: 100}, {figure: 200}}
	}
	all[rows[0].wv] = []sample{{figure: 400}, {figure: 1600}}
	all[rows[3].wv] = []sample{{figure: 20_000}, {figure: 20_000}}
	got := connTable(rows, all, false)
	assert.Contains(t, got, "| a Unix socket | 150 /s | 1000 /s | 6.00 (4.00 to 8.00) | at least 5: met |")
	assert.Contains(t, got, "1,000 connections | a Unix socket | 150 /s | 150 /s | 1.00 (1.00 to 1.00) |  |")
	assert.Contains(t, got, "| TCP | 150 /s | 150 /s | 1.00 (1.00 to 1.00) | at least 1.2: **missed** |")
	assert.Contains(t, got, "| TCP | 150 B | 20000 B |  | at most 16384: **missed** |")
}
