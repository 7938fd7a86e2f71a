package main

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// The sizes of a run. Go's net slows as a run gets longer, so transports that need a
// long run to be timed well are still set beside its short one.
const (
	short     = 10_000
	long      = 60_000
	simCycles = 200_000
	shmCycles = 100_000
	items     = 500_000
	idleConns = 2000
)

func counted(label, program, args string, n int) subject {
	return subject{label: label, program: program, args: args, size: n}
}

func goNet(n int) subject  { return counted("Go's net", "gonet", "-n %d", n) }
func kernel(n int) subject { return counted("the kernel's limit", "tcpfloor", "%d", n) }

func libfabric(provider string, n int) subject {
	return counted("libfabric "+provider, "fabric", provider+" %d 64", n)
}

func wv(transport, mode string, n int) subject {
	return counted(mode, "probe", "-n %d "+transport+"-"+mode, n)
}

func pool(label, benchmark string) subject {
	return counted(label, "pools", "-test.bench ^Benchmark"+benchmark+"$ -test.benchtime %dx", items)
}

// row compares wv with its rivals. The target applies to the best of them.
type row struct {
	name, title string
	unit        unit
	wv          subject
	rivals      []subject
	others      []subject // shown, but not part of the target
	target      float64   // a ratio of wv's figure to the rival's, or with no rival the figure itself
	allocs      *allocTarget

	// A row of the data path has at most one rival. Its wv makes single calls, and it may lack that or batched.
	batched       subject
	batchedTarget float64
}

type unit struct {
	format     string
	lessIsBest bool
}

var (
	rate     = unit{"%.0f /s", false}
	duration = unit{"%.1f ns", true}
	micros   = unit{"%.1f µs", true}
	seconds  = unit{"%.2f s", true}
	memory   = unit{"%.0f B", true}
)

// judge returns a target in words, and whether got meets it.
func (u unit) judge(got, target float64) (goal string, met bool) {
	if u.lessIsBest {
		return fmt.Sprint("at most ", target), got <= target
	}
	return fmt.Sprint("at least ", target), got >= target
}

type allocTarget struct {
	per  string
	most float64
}

var (
	iwarpShort = iwarpRow("iwarp-10k", "iwarp, 10,000 cycles", short, 1.1)
	iwarpLong  = iwarpRow("iwarp-60k", "iwarp, 60,000 cycles", long, 1.7)
	shmRow     = row{
		name: "shm", title: "shm, two processes", unit: rate, target: 5,
		wv: wv("shm", "async", shmCycles), rivals: []subject{goNet(short)},
	}
)

var allRows = append([]row{
	iwarpShort,
	iwarpLong,
	{
		name: "sim", title: "sim, no delay and no wire", unit: rate, target: 20, allocs: &allocTarget{"cycle", 20},
		wv: wv("sim", "async", simCycles), rivals: []subject{goNet(short)},
	},
	shmRow,
	modesRow("sim", simCycles),
	modesRow("iwarp", short),
	{
		name: "queue", title: "work queue, empty item, two workers", unit: duration, target: 1, allocs: &allocTarget{"item", 0},
		wv: pool("workqueue", "WorkQueue"), rivals: []subject{pool("a buffered channel", "Channel")},
		others: []subject{pool("pond", "Pond"), pool("errgroup", "Errgroup"), pool("ants", "Ants")},
	},
	{
		name: "idle", title: "idle iwarp connection, one end", unit: memory, target: 2,
		wv:     counted("iwarp", "probe", "-n %d idle-iwarp", idleConns),
		rivals: []subject{counted("a goroutine reading a net.Conn", "probe", "-n %d idle-net", idleConns)},
	},
}, linkRows...)

func iwarpRow(name, title string, n int, target float64) row {
	return row{
		name: name, title: title, unit: rate, target: target, wv: wv("iwarp", "async", n),
		rivals: []subject{goNet(n), libfabric("tcp", n), libfabric("net", n)}, others: []subject{kernel(n)},
	}
}

func modesRow(transport string, n int) row {
	return row{
		name: "async-" + transport, title: "async on " + transport + ", no delay", unit: rate, target: 0.9,
		wv: wv(transport, "async", n), rivals: []subject{wv(transport, "sync", n)},
	}
}

func (r row) baselines() []subject { return slices.Concat(r.rivals, r.others) }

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

// subjectsOf lists once each subject that the rows need.
func subjectsOf(rows []row) (subjects []subject) {
	for _, r := range rows {
		for _, s := range append([]subject{r.wv, r.batched}, r.baselines()...) {
			if s != (subject{}) && !slices.Contains(subjects, s) {
				subjects = append(subjects, s)
			}
		}
	}
	return subjects
}
