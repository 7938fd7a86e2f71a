package main

// The sizes of a run on a link, whose set-up is within the time.
const (
	linkCycles   = 200_000
	streamCycles = 30_000
	million      = 1_000_000
)

// onLink is a figure of the program links.
func onLink(label, job, field string, n int) subject {
	return subject{label: label, program: "links", args: "-n %d " + job, size: n, field: field}
}

func linkCyclesIn(mode string) subject {
	return subject{label: mode, program: "wvsim", args: "bench --json --mux -n %d --mode " + mode, size: linkCycles, field: "per_second"}
}

func multiplexers(flags string) (both []subject) {
	for _, library := range []string{"yamux", "smux"} {
		both = append(both, counted(library, "streams", "-n %d -lib "+library+flags, streamCycles))
	}
	return both
}

// bulk is a stream of 1 MiB messages on one connection.
func bulk(label, flags string) subject {
	s := stream("iwarp", "send", mib).onWv("single")
	s.label, s.args = label, s.args+flags
	return s
}

// scaling sets a figure for each of a million connections beside that for each of a tenth as many.
func scaling(name, title, field string, u unit) row {
	return row{
		name: name, title: title, unit: u, target: 1.2,
		wv: onLink("a million", "crowd", field, million), rivals: []subject{onLink("100,000", "crowd", field, million/10)},
	}
}

var streamsRow = row{
	name: "mux-streams", title: "mux over iwarp, beside multiplexers", unit: rate, target: 5,
	wv: linkCyclesIn("async"), rivals: multiplexers(""),
}

var linkRows = []row{
	streamsRow,
	{
		name: "mux-tcp", title: "mux over iwarp, beside new TCP connections", unit: rate, target: 8,
		wv: streamsRow.wv, rivals: iwarpShort.rivals,
	},
	{
		name: "mux-processes", title: "mux over iwarp, beside multiplexers, two processes each", unit: rate, target: 5,
		wv: onLink("two processes", "cycles", "per_second", linkCycles), rivals: multiplexers(" -processes"), others: []subject{goNet(short)},
	},
	{
		name: "async-mux", title: "async on mux over iwarp", unit: rate, target: 0.9,
		wv: streamsRow.wv, rivals: []subject{linkCyclesIn("sync")},
	},
	{
		name: "mux-bulk", title: "mux over iwarp, 1 MiB messages", unit: rate, target: 0.5,
		wv: bulk("on a link", " --mux"), rivals: []subject{bulk("iwarp", "")},
	},
	{
		name: "mux-neighbours", title: "mux over iwarp, p99 of a round trip beside 1,000 stalled connections and a bulk sender",
		unit: micros, target: 10_000, wv: onLink("neighbours", "neighbours", "p99_us", 2000),
	},
	scaling("million-time", "a million connections on a link, time for each", "us_each", micros),
	scaling("million-memory", "a million connections on a link, memory for each end", "bytes_each", memory),
	{name: "million-end", title: "that memory", unit: memory, target: 4096, wv: onLink("a million", "crowd", "bytes_each", million)},
	{name: "million-close", title: "Close with all of them open", unit: seconds, target: 5, wv: onLink("a million", "crowd", "close_seconds", million)},
}
