package main

import (
	"fmt"
	"slices"
	"strings"
)

const kib, mib = 1 << 10, 1 << 20

// Small and large messages have sizes that are not round, so that they fit no buffer exactly.
const small, large = 57, 1_000_003

// autoTCP keeps auto on TCP, as its rivals are.
const autoTCP = "auto:tcp"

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
	return apart(alone(label, "probe -net %s -work crowd -conns 64 -n {%d|200}", autoTCP, n))
}

// Go's net slows as a run gets longer, so transports that need a long run to be timed well are
// still set beside its short one.
var (
	goNet                = cycles("Go's net", "tcp", 10_000)
	onSim, onLink        = bench("sim", "async", 200_000), benchAgainstServe(autoTCP, 200_000)
	yamux, smux          = apart(cycles("yamux", "yamux", 30_000)), apart(cycles("smux", "smux", 30_000))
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
	newRow("auto-cycles", "auto:tcp, two processes, beside new TCP connections", onLink, 15,
		append(newConnections(10_000), apart(cycles("Go's net, two processes", "tcp", 10_000)))...),
	newRow("auto-streams", "auto:tcp, beside multiplexers, two processes each", onLink, 5, yamux, smux),
	newRow("auto-async", "async on auto:tcp", bench(autoTCP, "async", 200_000), 0.9, bench(autoTCP, "sync", 200_000)),
	newRow("auto-neighbours", "auto:tcp, p99 of a round trip beside 1,000 stalled connections and a bulk sender",
		apart(alone("", "probe -net %s -work neighbours -n {1000|20} -duration {2s|10ms}", autoTCP)), 10_000).of("p99_us"),
	newRow("mux-cycles", "mux over iwarp, two processes", benchAgainstServe("mux+iwarp", 200_000), 8, goNet),
	newRow("mux-bulk", "mux over iwarp, 1,000,003-byte messages", stream("mux+iwarp", "send", large).onWv("single"), 0.5, stream("iwarp", "send", large).onWv("single")),
	newRow("million-time", "a million connections on auto:tcp, time for each", million, 1.2, tenthOfThat).of("us_each"),
	newRow("million-memory", "a million connections on auto:tcp, memory for each end", million, 1.2, tenthOfThat).of("bytes_each"),
	newRow("million-end", "that memory", million, 2*kib).of("bytes_each"),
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

// labelled puts the transport in front of a row's name and title. A name leaves auto's path out.
func labelled(transport, name, title string) (string, string) {
	short, _, _ := strings.Cut(transport, ":")
	return short + "-" + name, transport + ", " + title
}

// beside returns the row of single calls, and that of batched calls if it has a second target.
func (w work) beside(rival subject, name, title string, targets ...float64) []row {
	name, title = labelled(w.transport, name, title)
	rows := []row{newRow(name, title, w.onWv("single"), targets[0], rival)}
	if len(targets) > 1 {
		rows = append(rows, newRow(name+"-batched", title+", batched", w.onWv("batched"), targets[1], rival))
	}
	return rows
}

func (w work) besideUCX(test string, iterations int, name, title string, targets ...float64) []row {
	return w.beside(ucx(map[string]string{autoTCP: "tcp", "iwarp": "tcp", "shm": "sm"}[w.transport], test, w.size, iterations), name, title, targets...)
}

// plainJob is the probe's work that moves the same bytes over a net.Conn, where a stream of Reads is just a stream.
func (w work) plainJob() string {
	if w.stream {
		return "stream"
	}
	return "trips"
}

// besideNet sets the calls of an endpoint beside a network of Go's net.
func (w work) besideNet(rival, name, title string, targets ...float64) []row {
	label := map[string]string{"tcp": "Go's net", "unix": "Unix sockets"}[rival]
	return w.beside(w.onProbe(label, rival, w.plainJob()), name, title, targets...)
}

// besideShm shows what it costs that auto finds shared memory by itself, and could leave it again.
func (w work) besideShm(name, title string) []row {
	onShm := w
	onShm.transport = "shm"
	return []row{newRow("auto-shm-"+name, "auto with no setting beside shm, "+title, w.onWv("single"), 0.8, onShm.onWv("single"))}
}

const ucxWrites, ucxReads = "ucp_put_bw", "ucp_get -O 32"

var dataRows = slices.Concat(
	trips(autoTCP, "send", small, 1).besideUCX("tag_lat", 40_000, "trips", "57-byte round trips", 1.1, 1.1),
	trips(autoTCP, "send", small, 4).besideNet("tcp", "trips-4", "round trips on 4 connections", 1.3, 1.3),
	trips(autoTCP, "send", small, 50).besideNet("tcp", "trips-50", "round trips on 50 connections", 4, 4),
	trips(autoTCP, "send", small, 1000).besideNet("tcp", "trips-1000", "round trips on 1,000 connections", 5, 5),
	stream(autoTCP, "send", small).besideUCX(ucxWrites, 70_000, "send-57", "57-byte Sends, beside Writes", 15, 15),
	bulkRows(autoTCP, 0.7, 0.7, 0.7),
	trips("iwarp", "send", small, 1).besideUCX("tag_lat", 40_000, "trips", "57-byte round trips", 0.8, 0.9),
	stream("iwarp", "write", small).besideUCX(ucxWrites, 70_000, "write-57", "57-byte Writes", 2, 10),
	writesAndReads("iwarp", 4*kib, 70_000, "4k", "4 KiB", 3),
	trips("iwarp", "send", small, 1000).besideNet("tcp", "trips-1000", "round trips on 1,000 connections", 0.9, 1.2),
	bulkRows("iwarp", 0.8, 0.7, 0.6),
	trips("shm", "send", small, 1).besideUCX("tag_lat", 1_500_000, "trips", "57-byte round trips", 0.2, 0.3),
	trips("shm", "send", small, 50).besideNet("unix", "trips-50", "round trips on 50 connections", 4, 4),
	trips("shm", "send", small, 1000).besideNet("unix", "trips-1000", "round trips on 1,000 connections", 4, 4),
	stream("shm", "send", small).besideUCX("tag_bw", 6_000_000, "send-57", "57-byte Sends", 0.15, 0.5),
	writesAndReads("shm", 4*kib, 250_000, "4k", "4 KiB", 2.5),
	writesAndReads("shm", large, 5000, "1m", "1,000,003-byte", 2.5),
	trips("auto", "send", small, 1).besideShm("trips", "57-byte round trips"),
	stream("auto", "send", small).besideShm("send-57", "57-byte Sends"),
	stream("auto", "write", large).besideShm("write-1m", "1,000,003-byte Writes"),
	tlsDataRows,
	tailRows("iwarp"), tailRows("shm"),
	[]row{newRow("iwarp-idle-pool", "iwarp, one end of 5,000 idle connections on one pool", idle("", "iwarp", "idle-pool -size 262144", 5000), 8*kib).of("bytes")},
)

func writesAndReads(transport string, size, iterations int, name, title string, batchedTarget float64) []row {
	return slices.Concat(
		stream(transport, "write", size).besideUCX(ucxWrites, iterations, "write-"+name, title+" Writes", 2, batchedTarget),
		stream(transport, "read", size).besideUCX(ucxReads, iterations, "read-"+name, title+" Reads", 2, batchedTarget))
}

// bulkRows are at loopback's MTU, and at one that overlay networks have.
func bulkRows(transport string, writeTarget, readTarget, mtuTarget float64) []row {
	writes, reads, overlay := stream(transport, "write", large), stream(transport, "read", large), run{mtu: 1450}
	return slices.Concat(
		writes.besideNet("tcp", "write-1m", "1,000,003-byte Writes", writeTarget),
		reads.besideNet("tcp", "read-1m", "1,000,003-byte Reads", readTarget),
		writes.with(overlay).besideNet("tcp", "write-mtu-1450", "those Writes at MTU 1450", mtuTarget),
		reads.with(overlay).besideNet("tcp", "read-mtu-1450", "those Reads at MTU 1450", mtuTarget))
}

// tailRows show whether polling does harm when processors are scarce.
func tailRows(transport string) (rows []row) {
	w := trips(transport, "send", small, 1)
	for _, r := range slices.Concat(
		w.with(run{env: "GOMAXPROCS=1"}).besideNet("tcp", "p99-one-proc", "p99 of a round trip with GOMAXPROCS=1", 2, 2),
		w.with(run{busy: 2}).besideNet("tcp", "p99-busy", "p99 of a round trip beside two busy processes", 2, 2),
	) {
		rows = append(rows, r.of("p99_us"))
	}
	return rows
}

var sockets = map[string]string{"tcp": "TCP", "unix": "a Unix socket"}

// asConn sets rdmanet beside a network of Go's net.
func (w work) asConn(rival, name, title string, target float64) row {
	name, title = labelled(w.transport, name, title)
	return newRow(name, title, w.onProbe("", w.transport, w.op), target, w.onProbe(sockets[rival], rival, w.op))
}

const delayingRelay = "probe -work relay -duration 2ms -serve -connect ADDR"

var connRows = slices.Concat(
	socketRows(autoTCP, "tcp", connTargets{trips: 1.2, trips50: 4, smallWrites: 0.85, largeWrites: 0.6}),
	[]row{
		trips(autoTCP, "trips", small, 4).asConn("tcp", "trips-4", "round trips on 4 connections", 1.3),
		trips(autoTCP, "trips", small, 1000).asConn("tcp", "trips-1000", "round trips on 1,000 connections", 5),
		trips(autoTCP, "dial", small, 16).asConn("tcp", "dial-x16", "Dial, one exchange, Close, 16 at a time", 8),
		stream(autoTCP, "stream", large).with(run{relay: delayingRelay}).asConn("tcp", "relay", "large Writes through a relay that adds 2 ms", 0.6),
	},
	socketRows("iwarp", "tcp", connTargets{trips: 1.2, trips50: 0.9, smallWrites: 0.8, largeWrites: 0.7}),
	[]row{
		trips("iwarp", "dial", small, 1).asConn("tcp", "dial", "Dial, one exchange, Close", 0.6),
		stream("iwarp", "stream", large).with(run{relay: delayingRelay}).asConn("tcp", "relay", "large Writes through a relay that adds 2 ms", 0.8),
	},
	socketRows("shm", "unix", connTargets{trips: 5, trips50: 4, smallWrites: 2, largeWrites: 2}),
	[]row{
		trips("shm", "trips", small, 1000).asConn("unix", "trips-1000", "round trips on 1,000 connections", 4),
		trips("shm", "dial", small, 1).asConn("unix", "dial", "Dial, one exchange, Close", 2),
	},
	tlsConnRows, callRows(),
	serviceRows("http", "net/http"), serviceRows("grpc", "gRPC"),
)

// callRows set an endpoint for each call beside gRPC's unary calls.
func callRows() []row {
	const title = "57-byte calls with an endpoint each, 64 at a time"
	w := trips(autoTCP, "calls", small, 64)
	return []row{
		newRow("auto-calls", autoTCP+", "+title, w.onProbe("", autoTCP, "calls"), 4, w.onProbe("gRPC", "tcp", "grpc")),
		newRow("auto-granted", autoTCP+", those calls with the reply written through a grant", w.onProbe("", autoTCP, "granted"), 4, w.onProbe("gRPC", "tcp", "grpc")),
		newRow("tls-calls", autoTCP+" with TLS, "+title, w.onProbeWithTLS("", autoTCP, "calls"), 4, w.onProbeWithTLS("gRPC with TLS", "tcp", "grpc")),
	}
}

// connTargets are ratios to the rival's rate.
type connTargets struct{ trips, trips50, smallWrites, largeWrites float64 }

// socketRows are those that every transport has.
func socketRows(transport, rival string, t connTargets) []row {
	return []row{
		trips(transport, "trips", small, 1).asConn(rival, "trips", "57-byte round trips", t.trips),
		pacedRow(transport, rival),
		trips(transport, "trips", small, 50).asConn(rival, "trips-50", "round trips on 50 connections", t.trips50),
		stream(transport, "buffered", 100).asConn(rival, "stream-100", "100-byte Writes", t.smallWrites),
		stream(transport, "stream", large).asConn(rival, "stream-1m", "1,000,003-byte Writes", t.largeWrites),
		stream(transport, "copy", 300_001).asConn(rival, "stream-copy", "300,001-byte Writes, read by io.Copy", t.largeWrites),
		idleRow(transport, rival),
	}
}

func pacedRow(transport, rival string) row {
	on := func(label, network string) subject {
		return apart(alone(label, "probe -net %s -work paced -size %d -n {5000|5} -duration {500ms|1ms}", network, small))
	}
	name, title := labelled(transport, "paced", "the server's processor time for each of 10,000 round trips a second")
	return newRow(name, title, on("", transport), 1, on(sockets[rival], rival)).of("us_each")
}

func idleRow(transport, rival string) row {
	name, title := labelled(transport, "idle-read", "heap of an idle end with a blocked Read")
	return newRow(name, title, idle("", transport, "idle-read", 1000), 16*kib).
		alsoBeside(idle(sockets[rival], rival, "idle-read", 1000)).of("heap_bytes")
}

// serviceRows alternate the transports, so that each runs next to the run of TCP that they share.
func serviceRows(job, service string) []row {
	both := func(size, callers int, name, title string) []row {
		name, title = job+"-"+name, service+", "+title
		return []row{trips("iwarp", job, size, callers).asConn("tcp", name, title, 0.85), trips("shm", job, size, callers).asConn("tcp", name, title, 1.2)}
	}
	return slices.Concat(both(64, 1, "64", "64-byte bodies"), both(64, 16, "64-x16", "64-byte bodies, 16 callers"), both(mib, 1, "1m", "1 MiB bodies"))
}
