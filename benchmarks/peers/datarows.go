package main

import (
	"fmt"
	"slices"
)

const (
	// A run of wv or Go's net lasts so many milliseconds. UCX takes a count, picked to last as long.
	runMillis   = 400
	smokeMillis = 10
	pooledConns = 5000
	kib, mib    = 1 << 10, 1 << 20
)

// work is what "wvsim perf" is to measure.
type work struct {
	transport, measure, op string
	size, connections      int
	setting
}

func trips(transport string, connections int) work {
	return work{transport: transport, measure: "latency", op: "send", size: 64, connections: connections}
}

func stream(transport, op string, size int) work {
	return work{transport: transport, measure: "bandwidth", op: op, size: size, connections: 1}
}

func (w work) timed(label, program, args string) subject {
	return subject{label: label, program: program, args: args, size: runMillis, smoke: smokeMillis, field: "per_second", setting: w.setting}
}

func (w work) onWv(calls string) subject {
	return w.timed(calls, "wvsim", fmt.Sprintf("perf --json --duration %%dms --transport %s --measure %s --op %s --size %d --connections %d --calls %s",
		w.transport, w.measure, w.op, w.size, w.connections, calls))
}

// onNet moves the same bytes over TCP, where a stream of Reads is just a stream.
func (w work) onNet() subject {
	return w.timed("Go's net", "probe", fmt.Sprintf("-n %%d net %s %d %d", w.measure, w.size, w.connections))
}

func (w work) onUCX(iterations int) subject {
	tls := map[string]string{"iwarp": "tcp", "shm": "sm"}[w.transport]
	test := map[string]string{"send": "tag_bw", "write": "ucp_put_bw", "read": "ucp_get -O 32"}[w.op]
	if w.measure == "latency" {
		test = "tag_lat"
	}
	return subject{label: "UCX " + tls, program: "probe", args: fmt.Sprintf("-n %%d ucx %s %s -s %d", tls, test, w.size), size: iterations, ucx: true}
}

// beside returns the row with a target for single calls, and one for batched calls unless that is 0.
func (w work) beside(rival subject, name, title string, single, batched float64) row {
	r := row{name: w.transport + "-" + name, title: w.transport + ", " + title, unit: rate, wv: w.onWv("single"), rivals: []subject{rival}, target: single}
	if batched > 0 {
		r.batched, r.batchedTarget = w.onWv("batched"), batched
	}
	return r
}

func (w work) besideUCX(iterations int, name, title string, single, batched float64) row {
	return w.beside(w.onUCX(iterations), name, title, single, batched)
}

func (w work) besideNet(name, title string, single, batched float64) row {
	return w.beside(w.onNet(), name, title, single, batched)
}

var dataRows = slices.Concat(
	[]row{
		trips("iwarp", 1).besideUCX(40_000, "trips", "64-byte round trips", 0.8, 0.9),
		stream("iwarp", "write", 64).besideUCX(70_000, "write-64", "64-byte Writes", 2, 10),
		stream("iwarp", "write", 4*kib).besideUCX(70_000, "write-4k", "4 KiB Writes", 2, 3),
		stream("iwarp", "read", 4*kib).besideUCX(70_000, "read-4k", "4 KiB Reads", 2, 3),
		trips("iwarp", 50).besideNet("trips-50", "round trips on 50 connections", 0.9, 1.2),
		trips("iwarp", 1000).besideNet("trips-1000", "round trips on 1,000 connections", 0.9, 1.2),
		stream("iwarp", "write", mib).besideNet("write-1m", "1 MiB Writes", 0.8, 0),
		stream("iwarp", "read", mib).besideNet("read-1m", "1 MiB Reads", 0.7, 0),
	},
	mtuRows(1280), mtuRows(1450), mtuRows(1500), mtuRows(9001),
	[]row{
		trips("shm", 1).besideUCX(1_500_000, "trips", "64-byte round trips", 0.15, 0.3),
		stream("shm", "send", 64).besideUCX(6_000_000, "send-64", "64-byte Sends", 0.1, 0.5),
	},
	shmRows(4*kib, 250_000, "4k", "4 KiB"), shmRows(64*kib, 50_000, "64k", "64 KiB"), shmRows(mib, 5000, "1m", "1 MiB"),
	tailRows("iwarp"), tailRows("shm"),
	[]row{{
		name: "iwarp-idle-pool", title: "iwarp, one end of 5,000 idle connections on one pool", unit: memory,
		batched: subject{label: "batched", program: "probe", args: "-n %d idle-pool", size: pooledConns}, batchedTarget: 8 * kib,
	}},
)

func mtuRows(mtu int) []row {
	writes, reads := stream("iwarp", "write", mib), stream("iwarp", "read", mib)
	writes.mtu, reads.mtu = mtu, mtu
	return []row{
		writes.besideNet(fmt.Sprint("write-mtu-", mtu), fmt.Sprint("1 MiB Writes at MTU ", mtu), 0.6, 0),
		reads.besideNet(fmt.Sprint("read-mtu-", mtu), fmt.Sprint("1 MiB Reads at MTU ", mtu), 0.6, 0),
	}
}

func shmRows(size, iterations int, name, title string) []row {
	return []row{
		stream("shm", "write", size).besideUCX(iterations, "write-"+name, title+" Writes", 2, 2.5),
		stream("shm", "read", size).besideUCX(iterations, "read-"+name, title+" Reads", 2, 2.5),
	}
}

// tailRows show whether polling does harm when processors are scarce.
func tailRows(transport string) []row {
	tail := func(s setting, name, title string) row {
		w := trips(transport, 1)
		w.setting = s
		r := w.besideNet("p99-"+name, "p99 of a round trip "+title, 2, 2)
		r.unit, r.wv.field, r.batched.field, r.rivals[0].field = micros, "p99_us", "p99_us", "p99_us"
		return r
	}
	return []row{
		tail(setting{oneProc: true}, "one-proc", "with GOMAXPROCS=1"),
		tail(setting{busy: 2}, "busy", "beside two busy processes"),
	}
}
