package main

import (
	"fmt"
	"slices"
)

const (
	manyConns  = 1000
	smokeConns = 20
)

// connWork is what the program conns is to measure.
type connWork struct {
	work        string
	size, conns int
	relayMillis int
	setting
}

func (w connWork) on(network string) subject {
	label := map[string]string{"tcp": "TCP", "unix": "a Unix socket"}[network]
	args := fmt.Sprintf("-ms %%d -net %s -work %s -size %d -conns %d", network, w.work, w.size, w.conns)
	if w.relayMillis > 0 {
		args += fmt.Sprintf(" -relay %dms", w.relayMillis)
	}
	return subject{label: label, program: "conns", args: args, size: runMillis, smoke: smokeMillis, setting: w.setting}
}

// connPair is a transport and the network of Go's net that it is set beside.
type connPair struct{ transport, rival string }

// row has no target if that is 0.
func (p connPair) row(w connWork, name, title string, target float64) row {
	return row{
		name: p.transport + "-" + name, title: p.transport + ", " + title, unit: rate,
		wv: w.on(p.transport), rivals: []subject{w.on(p.rival)}, target: target,
	}
}

// connTargets are ratios to the rival's rate.
type connTargets struct{ trips, trips50, smallWrites, largeWrites, dial float64 }

// connRows has fewer connections in a smoke run, where making them would take most of the time.
func connRows(smoke bool) []row {
	many := manyConns
	if smoke {
		many = smokeConns
	}
	iwarp, shm := connPair{"iwarp", "tcp"}, connPair{"shm", "unix"}
	return slices.Concat(
		iwarp.socketRows(many, connTargets{trips: 1.2, trips50: 0.9, smallWrites: 0.8, largeWrites: 0.7, dial: 0.6}),
		[]row{
			iwarp.row(connWork{work: "stream", size: mib, conns: 1, setting: setting{mtu: 1500}}, "mtu-1500", "1 MiB Writes at MTU 1500", 0.7),
			iwarp.row(connWork{work: "stream", size: mib, conns: 1, relayMillis: 2}, "relay", "1 MiB Writes through a relay that adds 2 ms", 0.8),
		},
		iwarp.idleRows(many),
		shm.socketRows(many, connTargets{trips: 5, trips50: 2, smallWrites: 2, largeWrites: 2, dial: 2}),
		shm.idleRows(many),
		serviceRows("http", "net/http"),
		serviceRows("grpc", "gRPC"),
	)
}

func (p connPair) socketRows(many int, t connTargets) []row {
	return []row{
		p.row(connWork{work: "trips", size: 64, conns: 1}, "trips", "64-byte round trips", t.trips),
		p.row(connWork{work: "trips", size: 64, conns: 50}, "trips-50", "round trips on 50 connections", t.trips50),
		p.row(connWork{work: "trips", size: 64, conns: many}, "trips-1000", "round trips on 1,000 connections", 0),
		p.row(connWork{work: "stream", size: 64, conns: 1}, "stream-64", "64-byte Writes", t.smallWrites),
		p.row(connWork{work: "stream", size: 1000, conns: 1}, "stream-1000", "1,000-byte Writes", t.smallWrites),
		p.row(connWork{work: "stream", size: 64 * kib, conns: 1}, "stream-64k", "64 KiB Writes", t.largeWrites),
		p.row(connWork{work: "stream", size: mib, conns: 1}, "stream-1m", "1 MiB Writes", t.largeWrites),
		p.row(connWork{work: "copy", size: 300_001, conns: 1}, "stream-copy", "300,001-byte Writes, read by io.Copy", t.largeWrites),
		p.row(connWork{work: "dial", size: 64, conns: 1}, "dial", "Dial, one exchange, Close", t.dial),
	}
}

// serviceRows alternate the transports, so that each runs next to the run of TCP that they share.
func serviceRows(work, service string) []row {
	both := func(size, callers int, name, title string) []row {
		w := connWork{work: work, size: size, conns: callers}
		name, title = work+"-"+name, service+", "+title
		return []row{connPair{"iwarp", "tcp"}.row(w, name, title, 0.85), connPair{"shm", "tcp"}.row(w, name, title, 1.2)}
	}
	return slices.Concat(
		both(64, 1, "64", "64-byte bodies"),
		both(64, 16, "64-x16", "64-byte bodies, 16 callers"),
		both(mib, 1, "1m", "1 MiB bodies"),
	)
}

// idleRows only show the rival, since their target is a number of bytes.
func (p connPair) idleRows(many int) []row {
	idle := func(work, title string) row {
		r := p.row(connWork{work: work, size: 64, conns: many}, work, "heap of an idle end "+title, 16*kib)
		r.unit, r.rivals, r.others = memory, nil, r.rivals
		return r
	}
	return []row{idle("idle", "with no Read pending"), idle("idle-read", "with a blocked Read")}
}
