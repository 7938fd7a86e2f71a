package main

import (
	"fmt"
	"slices"
)

const kib, mib = 1 << 10, 1 << 20

// alone is the rate of a program that has both ends.
func alone(label, format string, args ...any) subject {
	return subject{label: label, field: rate, run: run{client: fmt.Sprintf(format, args...)}}
}

// apart gives a probe's server a process of its own.
func apart(s subject) subject {
	s.server, s.client = s.client+" -serve", s.client+" -connect ADDR"
	return s
}

func bench(transport, mode string, cycles int) subject {
	return alone(mode, "wvsim bench --json --transport %s --mode %s -n {%d|200}", transport, mode, cycles)
}

func benchAgainstServe(transport string, cycles int) subject {
	s := bench(transport, "async", cycles)
	s.server, s.client = "wvsim serve --child --transport "+transport, s.client+" --connect ADDR"
	return s
}

// cycles sends 52 bytes each way, as an MPA handshake does with 32 bytes of private data.
func cycles(label, network string, n int) subject {
	return alone(label, "probe -net %s -work cycles -size 52 -conns 64 -n {%d|200}", network, n)
}

func newConnections(n int) []subject {
	return []subject{
		cycles("Go's net", "tcp", n),
		alone("libfabric tcp", "fabric tcp {%d|200} 64", n),
		alone("libfabric net", "fabric net {%d|200} 64", n),
	}
}

func iwarpRow(name, title string, n int, target float64) row {
	return newRow(name, title, bench("iwarp", "async", n), target, newConnections(n)...).alsoBeside(alone("the kernel's limit", "tcpfloor {%d|200}", n))
}

func pool(label, benchmark string) subject {
	return alone(label, "pools -test.bench ^Benchmark%s$ -test.benchtime {500000|200}x", benchmark)
}

func idle(label, network, work string, n int) subject {
	return alone(label, "probe -net %s -work %s -n {%d|20} -duration {2s|1ms}", network, work, n)
}

func crowd(label string, n int) subject {
	return apart(alone(label, "probe -net mux+iwarp -work crowd -conns 64 -n {%d|200}", n))
}

// Go's net slows as a run gets longer, so transports that need a long run to be timed well are
// still set beside its short one.
var (
	goNet                = cycles("Go's net", "tcp", 10_000)
	onSim, onLink        = bench("sim", "async", 200_000), bench("mux+iwarp", "async", 200_000)
	yamux, smux          = cycles("yamux", "yamux", 30_000), cycles("smux", "smux", 30_000)
	queue, channel       = pool("workqueue", "WorkQueue"), pool("a buffered channel", "Channel")
	pools                = []subject{pool("pond", "Pond"), pool("errgroup", "Errgroup"), pool("ants", "Ants")}
	million, tenthOfThat = crowd("a million", 1_000_000), crowd("100,000", 100_000)
)

var rateRows = []row{
	iwarpRow("iwarp-10k", "iwarp, 10,000 cycles", 10_000, 1.1),
	iwarpRow("iwarp-60k", "iwarp, 60,000 cycles", 60_000, 1.7),
	newRow("sim", "sim, no delay and no wire", onSim, 20, goNet),
	newRow("sim-allocations", "allocations per cycle", onSim, 20).of("allocations"),
	newRow("shm", "shm, two processes", benchAgainstServe("shm", 100_000), 5, goNet),
	newRow("async-sim", "async on sim, no delay", onSim, 0.9, bench("sim", "sync", 200_000)),
	newRow("async-iwarp", "async on iwarp, no delay", bench("iwarp", "async", 10_000), 0.9, bench("iwarp", "sync", 10_000)),
	newRow("queue", "work queue, empty item, two workers", queue, 1, channel).alsoBeside(pools...).of("ns"),
	newRow("queue-allocations", "allocations per item", queue, 0).alsoBeside(append([]subject{channel}, pools...)...).of("allocations"),
	newRow("idle", "idle iwarp connection, one end", idle("", "iwarp", "idle-recv", 2000), 2, idle("a goroutine reading a net.Conn", "tcp", "idle-read", 2000)).of("bytes"),
	newRow("mux-streams", "mux over iwarp, beside multiplexers", onLink, 5, yamux, smux),
	newRow("mux-tcp", "mux over iwarp, beside new TCP connections", onLink, 8, newConnections(10_000)...),
	newRow("mux-processes", "mux over iwarp, beside multiplexers, two processes each", benchAgainstServe("mux+iwarp", 200_000), 5, apart(yamux), apart(smux)).alsoBeside(goNet),
	newRow("async-mux", "async on mux over iwarp", onLink, 0.9, bench("mux+iwarp", "sync", 200_000)),
	newRow("mux-bulk", "mux over iwarp, 1 MiB messages", stream("mux+iwarp", "send", mib).onWv("single"), 0.5, stream("iwarp", "send", mib).onWv("single")),
	newRow("mux-neighbours", "mux over iwarp, p99 of a round trip beside 1,000 stalled connections and a bulk sender",
		apart(alone("", "probe -net mux+iwarp -work neighbours -n {1000|20} -duration {2s|10ms}")), 10_000).of("p99_us"),
	newRow("million-time", "a million connections on a link, time for each", million, 1.2, tenthOfThat).of("us_each"),
	newRow("million-memory", "a million connections on a link, memory for each end", million, 1.2, tenthOfThat).of("bytes_each"),
	newRow("million-end", "that memory", million, 4096).of("bytes_each"),
	newRow("million-close", "Close with all of them open", million, 5).of("close_seconds"),
}

// work is a measurement of moving data between two processes. Its op is that of "wvsim perf", or a
// work of the probe.
type work struct {
	transport, op string
	stream        bool
	size, conns   int
	setting       run // which has no server and no client
}

func trips(transport, op string, size, conns int) work {
	return work{transport: transport, op: op, size: size, conns: conns}
}

func stream(transport, op string, size int) work {
	return work{transport: transport, op: op, stream: true, size: size, conns: 1}
}

func (w work) with(setting run) work {
	w.setting = setting
	return w
}

func (w work) subject(label, format string, args ...any) subject {
	w.setting.client = fmt.Sprintf(format, args...) + fmt.Sprintf(" --size %d --duration {400ms|2ms}", w.size)
	return subject{label: label, field: rate, run: w.setting}
}

func (w work) onWv(calls string) subject {
	measure := map[bool]string{false: "latency", true: "bandwidth"}[w.stream]
	return w.subject(w.transport, "wvsim perf --json --transport %s --op %s --measure %s --calls %s --connections {%d|%d}", w.transport, w.op, measure, calls, w.conns, min(w.conns, 20))
}

func (w work) onProbe(label, network, job string) subject {
	return apart(w.subject(label, "probe -net %s -work %s -conns {%d|%d}", network, job, w.conns, min(w.conns, 20)))
}

// beside returns the row of single calls, and that of batched calls if it has a second target.
func (w work) beside(rival subject, name, title string, targets ...float64) []row {
	name, title = w.transport+"-"+name, w.transport+", "+title
	rows := []row{newRow(name, title, w.onWv("single"), targets[0], rival)}
	if len(targets) > 1 {
		rows = append(rows, newRow(name+"-batched", title+", batched", w.onWv("batched"), targets[1], rival))
	}
	return rows
}

func (w work) besideUCX(test string, iterations int, name, title string, targets ...float64) []row {
	return w.beside(ucx(map[string]string{"iwarp": "tcp", "shm": "sm"}[w.transport], test, w.size, iterations), name, title, targets...)
}

// besideNet moves the same bytes over TCP, where a stream of Reads is just a stream.
func (w work) besideNet(name, title string, targets ...float64) []row {
	return w.beside(w.onProbe("Go's net", "tcp", map[bool]string{false: "trips", true: "stream"}[w.stream]), name, title, targets...)
}

const ucxWrites, ucxReads = "ucp_put_bw", "ucp_get -O 32"

var dataRows = slices.Concat(
	trips("iwarp", "send", 64, 1).besideUCX("tag_lat", 40_000, "trips", "64-byte round trips", 0.8, 0.9),
	stream("iwarp", "write", 64).besideUCX(ucxWrites, 70_000, "write-64", "64-byte Writes", 2, 10),
	writesAndReads("iwarp", 4*kib, 70_000, "4k", "4 KiB", 3),
	trips("iwarp", "send", 64, 50).besideNet("trips-50", "round trips on 50 connections", 0.9, 1.2),
	trips("iwarp", "send", 64, 1000).besideNet("trips-1000", "round trips on 1,000 connections", 0.9, 1.2),
	stream("iwarp", "write", mib).besideNet("write-1m", "1 MiB Writes", 0.8),
	stream("iwarp", "read", mib).besideNet("read-1m", "1 MiB Reads", 0.7),
	mtuRows(1280), mtuRows(1450), mtuRows(1500), mtuRows(9001),
	trips("shm", "send", 64, 1).besideUCX("tag_lat", 1_500_000, "trips", "64-byte round trips", 0.15, 0.3),
	stream("shm", "send", 64).besideUCX("tag_bw", 6_000_000, "send-64", "64-byte Sends", 0.1, 0.5),
	writesAndReads("shm", 4*kib, 250_000, "4k", "4 KiB", 2.5),
	writesAndReads("shm", 64*kib, 50_000, "64k", "64 KiB", 2.5),
	writesAndReads("shm", mib, 5000, "1m", "1 MiB", 2.5),
	tailRows("iwarp"), tailRows("shm"),
	[]row{newRow("iwarp-idle-pool", "iwarp, one end of 5,000 idle connections on one pool", idle("", "iwarp", "idle-pool -size 262144", 5000), 8*kib).of("bytes")},
)

func writesAndReads(transport string, size, iterations int, name, title string, batchedTarget float64) []row {
	return slices.Concat(
		stream(transport, "write", size).besideUCX(ucxWrites, iterations, "write-"+name, title+" Writes", 2, batchedTarget),
		stream(transport, "read", size).besideUCX(ucxReads, iterations, "read-"+name, title+" Reads", 2, batchedTarget))
}

func mtuRows(mtu int) []row {
	return slices.Concat(
		stream("iwarp", "write", mib).with(run{mtu: mtu}).besideNet(fmt.Sprint("write-mtu-", mtu), fmt.Sprint("1 MiB Writes at MTU ", mtu), 0.6),
		stream("iwarp", "read", mib).with(run{mtu: mtu}).besideNet(fmt.Sprint("read-mtu-", mtu), fmt.Sprint("1 MiB Reads at MTU ", mtu), 0.6))
}

// tailRows show whether polling does harm when processors are scarce.
func tailRows(transport string) (rows []row) {
	w := trips(transport, "send", 64, 1)
	for _, r := range slices.Concat(
		w.with(run{env: "GOMAXPROCS=1"}).besideNet("p99-one-proc", "p99 of a round trip with GOMAXPROCS=1", 2, 2),
		w.with(run{busy: 2}).besideNet("p99-busy", "p99 of a round trip beside two busy processes", 2, 2),
	) {
		rows = append(rows, r.of("p99_us"))
	}
	return rows
}

var sockets = map[string]string{"tcp": "TCP", "unix": "a Unix socket"}

// asConn sets rdmanet beside a network of Go's net.
func (w work) asConn(rival, name, title string, target float64) row {
	return newRow(w.transport+"-"+name, w.transport+", "+title, w.onProbe("", w.transport, w.op), target, w.onProbe(sockets[rival], rival, w.op))
}

var connRows = slices.Concat(
	socketRows("iwarp", "tcp", connTargets{trips: 1.2, trips50: 0.9, smallWrites: 0.8, largeWrites: 0.7, dial: 0.6}),
	[]row{
		stream("iwarp", "stream", mib).with(run{mtu: 1500}).asConn("tcp", "mtu-1500", "1 MiB Writes at MTU 1500", 0.7),
		stream("iwarp", "stream", mib).with(run{relay: "probe -work relay -duration 2ms -serve -connect ADDR"}).asConn("tcp", "relay", "1 MiB Writes through a relay that adds 2 ms", 0.8),
	},
	socketRows("shm", "unix", connTargets{trips: 5, trips50: 2, smallWrites: 2, largeWrites: 2, dial: 2}),
	serviceRows("http", "net/http"), serviceRows("grpc", "gRPC"),
)

// connTargets are ratios to the rival's rate.
type connTargets struct{ trips, trips50, smallWrites, largeWrites, dial float64 }

func socketRows(transport, rival string, t connTargets) []row {
	idleRow := func(job, title string) row {
		return newRow(transport+"-"+job, transport+", heap of an idle end "+title, idle("", transport, job, 1000), 16*kib).
			alsoBeside(idle(sockets[rival], rival, job, 1000)).of("heap_bytes")
	}
	pacedRow := func(name, interval string, n int) row {
		on := func(label, network string) subject {
			return apart(alone(label, "probe -net %s -work paced -n {%d|5} -duration {500ms|1ms}", network, n))
		}
		title := transport + ", the server's processor time for a round trip each " + interval
		return newRow(transport+"-paced-"+name, title, on("", transport), 1, on(sockets[rival], rival)).of("us_each")
	}
	return []row{
		trips(transport, "trips", 64, 1).asConn(rival, "trips", "64-byte round trips", t.trips),
		pacedRow("100us", "100 µs", 5000),
		pacedRow("1ms", "1 ms", 500),
		trips(transport, "trips", 64, 50).asConn(rival, "trips-50", "round trips on 50 connections", t.trips50),
		trips(transport, "trips", 64, 1000).asConn(rival, "trips-1000", "round trips on 1,000 connections", noTarget),
		stream(transport, "buffered", 64).asConn(rival, "stream-64", "64-byte Writes", t.smallWrites),
		stream(transport, "buffered", 1000).asConn(rival, "stream-1000", "1,000-byte Writes", t.smallWrites),
		stream(transport, "stream", 64*kib).asConn(rival, "stream-64k", "64 KiB Writes", t.largeWrites),
		stream(transport, "stream", mib).asConn(rival, "stream-1m", "1 MiB Writes", t.largeWrites),
		stream(transport, "copy", 300_001).asConn(rival, "stream-copy", "300,001-byte Writes, read by io.Copy", t.largeWrites),
		trips(transport, "dial", 64, 1).asConn(rival, "dial", "Dial, one exchange, Close", t.dial),
		idleRow("idle", "with no Read pending"),
		idleRow("idle-read", "with a blocked Read"),
	}
}

// serviceRows alternate the transports, so that each runs next to the run of TCP that they share.
func serviceRows(job, service string) []row {
	both := func(size, callers int, name, title string) []row {
		name, title = job+"-"+name, service+", "+title
		return []row{trips("iwarp", job, size, callers).asConn("tcp", name, title, 0.85), trips("shm", job, size, callers).asConn("tcp", name, title, 1.2)}
	}
	return slices.Concat(both(64, 1, "64", "64-byte bodies"), both(64, 16, "64-x16", "64-byte bodies, 16 callers"), both(mib, 1, "1m", "1 MiB bodies"))
}
