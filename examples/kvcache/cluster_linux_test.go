package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/child"
	"github.com/wv/wv/internal/testcert"
	"github.com/wv/wv/tests/testnet"
)

var full = flag.Bool("full", false, "run the five processes with deadlines of 2 seconds, for about 8 minutes in all")

// form is how long and how strict the test is.
type form struct {
	rounds  int           // of a rolling restart, a kill and a stop
	hits    int           // the values that each client gets from a node between two steps
	size    int           // of the longest value
	timeout time.Duration // of a patient caller, and of the nodes
	illness time.Duration // how long a node stays dead or stopped, at least
	calm    time.Duration // before memory is measured, so that idle links give their buffers back
	growth  int           // the most bytes that a process may have gained then
}

// The short form waits only for conditions, so that no load on the machine can fail it.
var (
	shortForm = form{rounds: 1, hits: 3, size: 70_000, timeout: testnet.Patience, growth: 16 << 20}
	fullForm  = form{rounds: 3, hits: 500, size: 256 << 10, timeout: 2 * time.Second, illness: 3 * time.Second, calm: 3 * time.Second, growth: 1 << 20}
)

// Three nodes serve two clients, which check every value. See load_test.go.
func TestFiveProcesses(t *testing.T) {
	secure := tlsFlags(testcert.New().Write(t.TempDir(), "kvcache"))
	f, settings := shortForm, map[string][]string{"shm": nil, "tls": append(secure, "-paths", "tcp")}
	if *full {
		f, settings["tcp"] = fullForm, []string{"-paths", "tcp"}
	}
	for name, flags := range settings {
		t.Run(name, func(t *testing.T) {
			c := startCluster(t, f, append(flags, "-timeout", f.timeout.String(), "-size", fmt.Sprint(f.size), "-slots", "32"))
			c.work(c.everyNode()...)
			before := c.rest()

			for range 3 * f.rounds {
				c.restart(c.next())
			}
			for _, r := range c.rest() {
				assertNoAlert(t, r)
			}

			for range f.rounds {
				c.fallIll(c.next(), func(i int) { c.nodes[i].Kill() }, func(i int) {
					require.ErrorContains(t, c.nodes[i].Wait(), "killed")
					c.nodes[i] = c.startNode(i)
				})
				c.fallIll(c.next(), func(i int) { c.nodes[i].Pause() }, func(i int) { c.nodes[i].Resume() })
				for i, r := range c.rest() {
					t.Logf("process %d: %d KiB and %d goroutines, from %d KiB and %d", i, r.Heap>>10, r.Goroutines, before[i].Heap>>10, before[i].Goroutines)
					assert.Less(t, r.Heap, before[i].Heap+f.growth, "memory has grown")
					assertNoAlert(t, r)
				}
			}
			c.stop()
		})
	}
}

// Giving up is excused, and a crash is not.
func TestAReplyToACallerWhoCrashesIsALoss(t *testing.T) {
	ctx, n := testnet.Context(t), &testnet.Net{Driver: auto.Driver{Paths: auto.TCP}, Host: "127.0.0.1", MayLose: true}
	p := n.Provider(t, endpoint.Config{})
	ln := n.Listen(t, p)
	caller, err := child.Start(inRole("get", "-addr", ln.Addr().String(), "-timeout", testnet.Patience.String()))
	require.NoError(t, err)
	defer caller.Kill()
	ep, err := ln.GetRequest(ctx)
	require.NoError(t, err)
	caller.Pause()
	require.NoError(t, ep.Accept(handshake(nil)).Wait(ctx))
	require.NoError(t, ep.Send(reply(ErrNotFound, 0)).Wait(ctx))
	ep.Free()
	caller.Kill()
	require.ErrorContains(t, caller.Wait(), "killed")
	assert.ErrorIs(t, p.Shutdown(ctx), cm.ErrUndelivered)
	assert.EqualValues(t, 1, p.Stats().Undelivered)
}

// assertNoAlert has the alerts of docs/operations.md.
func assertNoAlert(t *testing.T, r report) {
	t.Helper()
	f := r.Failures
	assert.Zero(t, r.Undelivered, "undelivered")
	assert.Zero(t, r.Unreceived, "unreceived")
	assert.Zero(t, f.Access+f.Protocol+f.BadMemory+f.Limit+f.DeviceRemoved+f.TLS, "%+v", f)
	assert.Zero(t, r.BacklogDrops, "backlog drops")
	assert.Zero(t, r.Links.StepsDown, "steps down")
	assert.Zero(t, slices.Max(r.Stuck[1:]), "stuck")
}

// process is a node or a client.
type process struct {
	*child.Process
	t *testing.T
}

func (p process) receive() (r report) {
	p.t.Helper()
	defer time.AfterFunc(2*testnet.Patience, p.Kill).Stop()
	line, err := p.Receive()
	if err != nil {
		require.NoError(p.t, p.Wait())
	}
	require.NoError(p.t, json.Unmarshal([]byte(line), &r), line)
	for _, tally := range r.Tallies {
		require.Empty(p.t, tally.Faults)
	}
	return r
}

func (p process) order(order string) report {
	p.t.Helper()
	require.NoError(p.t, p.Send(order))
	return p.receive()
}

// await asks for reports until one meets the condition.
func (p process) await(what string, condition func(report) bool) {
	p.t.Helper()
	deadline := time.Now().Add(testnet.Patience)
	for r := p.order("report"); !condition(r); r = p.order("report") {
		require.True(p.t, time.Now().Before(deadline), "waiting for %s: %+v", what, r)
		time.Sleep(5 * time.Millisecond)
	}
}

type cluster struct {
	form
	t              *testing.T
	flags, addrs   []string
	nodes, clients []process
	turn           int
}

func startCluster(t *testing.T, f form, flags []string) *cluster {
	c := &cluster{form: f, t: t, flags: flags}
	for i := range 3 {
		c.addrs = append(c.addrs, reservePort(t))
		c.nodes = append(c.nodes, c.startNode(i))
	}
	for range 2 {
		client, err := child.Start(inRole("client", slices.Concat(flags, []string{"-addr", strings.Join(c.addrs, ",")})...))
		c.clients = append(c.clients, c.own(client, err))
	}
	c.tell("start")
	return c
}

// reservePort returns an address that a node can listen on, and that no other test is given while the
// node is away. Linux lets sockets with SO_REUSEADDR share a port if only one of them listens.
func reservePort(t *testing.T) string {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Close(fd)) })
	require.NoError(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	require.NoError(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := unix.Getsockname(fd)
	require.NoError(t, err)
	return fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port)
}

func (c *cluster) own(p *child.Process, err error) process {
	require.NoError(c.t, err)
	c.t.Cleanup(func() {
		p.Kill()
		if log := p.Stderr(); c.t.Failed() && log != "" {
			c.t.Logf("the log of process %d:\n%s", p.Pid(), log)
		}
	})
	return process{p, c.t}
}

func (c *cluster) startNode(i int) process {
	node, _, err := child.StartServer(inRole("node", slices.Concat(c.flags, []string{"-addr", c.addrs[i]})...))
	return c.own(node, err)
}

func (c *cluster) everyNode() []int { return []int{0, 1, 2} }

// next gives the nodes their turns.
func (c *cluster) next() int {
	c.turn++
	return c.turn % len(c.nodes)
}

func (c *cluster) tell(order string) {
	for _, client := range c.clients {
		client.order(order)
	}
}

// work returns when each client has got further values from each of those nodes, and has given up further calls.
func (c *cluster) work(nodes ...int) {
	for _, client := range c.clients {
		before := client.order("report").Tallies
		client.await("calls", func(r report) bool {
			return !slices.ContainsFunc(nodes, func(i int) bool {
				return r.Tallies[i].Hits < before[i].Hits+c.hits || r.Tallies[i].GaveUp == before[i].GaveUp
			})
		})
	}
}

// rest stops the load, and returns each process's report once it has let go of every call.
func (c *cluster) rest() (reports []report) {
	c.tell("stop")
	defer c.tell("start")
	time.Sleep(c.calm)
	for _, p := range slices.Concat(c.nodes, c.clients) {
		p.await("the calls to end", func(r report) bool { return r.Endpoints+r.Grants+r.Requests+r.Lingering == 0 })
		reports = append(reports, p.order("measure"))
	}
	return reports
}

// restart starts the new process while the old one drains.
func (c *cluster) restart(i int) {
	old := c.nodes[i]
	c.terminate(old)
	c.nodes[i] = c.startNode(i)
	assertNoAlert(c.t, old.receive())
	require.NoError(c.t, old.Wait())
	assert.Empty(c.t, old.Stderr())
	c.work(i)
}

func (c *cluster) terminate(node process) {
	require.NoError(c.t, unix.Kill(node.Pid(), unix.SIGTERM))
	line, err := node.Receive()
	require.NoError(c.t, err)
	require.Equal(c.t, "draining", line)
}

// fallIll has the other nodes work while one is ill. Only calls to that one may fail.
func (c *cluster) fallIll(i int, harm, cure func(i int)) {
	c.work(i)
	c.tell(fmt.Sprint("health ", i))
	harm(i)
	time.Sleep(c.illness)
	c.work(slices.Delete(c.everyNode(), i, i+1)...)
	cure(i)
	c.work(i)
	c.tell(fmt.Sprint("health ", i))
	c.work(i)
}

func (c *cluster) stop() {
	for _, client := range c.clients {
		c.t.Logf("a client's calls to each node: %+v", client.order("stop").Tallies)
		require.NoError(c.t, client.Stop())
	}
	for _, node := range c.nodes {
		c.terminate(node)
		assertNoAlert(c.t, node.receive())
		require.NoError(c.t, node.Wait())
	}
}
