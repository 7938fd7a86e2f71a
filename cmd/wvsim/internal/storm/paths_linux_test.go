//go:build netns

package storm

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// These are the ends of a second veth pair. farOutside is on no subnet of the near side.
var (
	near2      = side{"near2", "198.51.100.1", "02:00:00:00:00:03"}
	far2       = side{"far2", "198.51.100.2", "02:00:00:00:00:04"}
	farOutside = side{"far2", "203.0.113.2", "02:00:00:00:00:04"}
)

const farWildcard = ":7471"

func TestNetnsAuto(t *testing.T) {
	cases := map[string]func(*testing.T){
		"directory":      sharesMemoryThroughADirectory,
		"no_directory":   staysOnTCPWithoutADirectory,
		"outside_subnet": dialsNothingOutsideItsSubnets,
		"one_address":    opensNothingOnAnotherInterface,
	}
	for name, o := range outages {
		cases["dialled_path_"+name] = func(t *testing.T) { outlivesOnePath(t, o, near, far) }
		cases["other_path_"+name] = func(t *testing.T) { outlivesOnePath(t, o, near2, far2) }
		for activity, busy := range map[string]bool{"idle_": false, "busy_": true} {
			cases[activity+name+"_for_good"] = func(t *testing.T) { endsWithoutAPath(t, o, busy) }
			cases[activity+name+"_for_a_while"] = func(t *testing.T) { waitsForAPath(t, o, busy) }
		}
	}
	runIsolated(t, cases)
}

// The role "auto" has an address, a PeerTimeout and perhaps a Directory. It prints why each connection has ended.
func init() {
	roles["auto"] = farRole(func(ctx context.Context, args []string, ready func()) error {
		timeout, err := time.ParseDuration(args[1])
		if err != nil {
			return err
		}
		p, err := endpoint.Open(auto.Driver{PeerTimeout: timeout, Directory: strings.Join(args[2:], " ")}, endpoint.Config{})
		if err != nil {
			return err
		}
		defer p.Close()
		ln, err := p.Listen(args[0])
		if err != nil {
			return err
		}
		ready()
		for ep, err := ln.GetRequest(ctx); err == nil; ep, err = ln.GetRequest(ctx) {
			go func() { fmt.Println(testnet.Echo(ctx, ep)) }()
		}
		return nil
	})
}

// hosts is a client on the near side and a server on the far one, with the same settings.
type hosts struct {
	*testing.T
	client *endpoint.Provider
	server *actor
}

func startHosts(t *testing.T, addr string, d auto.Driver) hosts {
	// IPv6 would send packets of its own.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0) // The kernel may lack it.
	server := startFar(t, fmt.Sprint("auto ", addr, " ", d.PeerTimeout, " ", d.Directory))
	h := hosts{t, (&testnet.Net{Driver: d, MayLose: true}).Provider(t, endpoint.Config{}), server}
	h.limit(near)
	return h
}

func (h hosts) near(commands string) { require.NoError(h, ip(commands)) }
func (h hosts) far(commands string)  { require.Equal(h, "ok", h.server.ask(commands)) }

// limit gives a path 400 Mbit/s for a figure, and otherwise so little that all cases can run at once.
func (h hosts) limit(s side) {
	rate := fmt.Sprint(size(40, 400), "mbit")
	out, err := exec.Command("tc", "qdisc", "add", "dev", s.device, "root", "tbf", "rate", rate, "burst", "256k", "latency", "200ms").CombinedOutput()
	require.NoError(h, err, "%s", out)
}

func (h hosts) addPath(to side) {
	h.near(fmt.Sprintf("link add name %s type veth peer name %s netns %d; %s", near2.device, to.device, h.server.Pid(), near2.up()))
	h.far(to.up())
	h.limit(near2)
}

// connect makes n connections in a burst.
func (h hosts) connect(n int) (eps []*endpoint.Endpoint) {
	var connects []*irp.Request
	for range n {
		ep, err := h.client.NewEndpoint()
		require.NoError(h, err)
		eps, connects = append(eps, ep), append(connects, ep.Connect(farAddr, cm.Params{}))
	}
	require.NoError(h, irp.WaitAll(testnet.Context(h), connects...))
	return eps
}

// load makes n busy connections.
func (h hosts) load(n int) (loads []*testnet.Load) {
	for _, ep := range h.connect(n) {
		loads = append(loads, testnet.StartLoad(h, ep))
	}
	goOn(h.T, loads)
	return loads
}

func goOn(t *testing.T, loads []*testnet.Load) (longestPause time.Duration) {
	t.Helper()
	testnet.AwaitEchoes(t, loads...)
	for _, l := range loads {
		longestPause = max(longestPause, l.Pause())
	}
	return longestPause
}

// counter returns one of the numbers that follow a label in a file of /proc/net.
func (h hosts) counter(file, label string, index int) int {
	text, err := os.ReadFile("/proc/net/" + file)
	require.NoError(h, err)
	numbers := regexp.MustCompile(`\b` + label + `: *(\d.*)`).FindSubmatch(text)
	require.NotNil(h, numbers, "%s", text)
	n, err := strconv.Atoi(strings.Fields(string(numbers[1]))[index])
	require.NoError(h, err)
	return n
}

func (h hosts) bytesSent(s side) int { return h.counter("dev", s.device, 8) }
func (h hosts) tcpDials() int        { return h.counter("snmp", "Tcp", 4) }

// An outage begins and ends on the path between two sides.
type outage struct{ begin, end func(h hosts, a, b side) }

var outages = map[string]outage{
	"cut": {
		func(h hosts, a, b side) {
			h.far(b.misdirect(a))
			h.near(a.misdirect(b))
		},
		func(h hosts, a, b side) {
			h.far("neighbour delete " + a.ip + " dev " + b.device)
			h.near("neighbour delete " + b.ip + " dev " + a.device)
		},
	},
	"down": {
		func(h hosts, a, _ side) { h.near("link set " + a.device + " down") },
		func(h hosts, a, _ side) { h.near("link set " + a.device + " up") },
	},
}

func sharesMemoryThroughADirectory(t *testing.T) {
	h := startHosts(t, farAddr, auto.Driver{Directory: t.TempDir()})
	ep := h.connect(1)[0]
	testnet.AwaitPath(t, ep, "shm", "^$")
	outages["down"].begin(h, near, far)
	testnet.AwaitEchoes(t, testnet.StartLoad(t, ep))
}

func staysOnTCPWithoutADirectory(t *testing.T) {
	ep := startHosts(t, farAddr, auto.Driver{}).connect(1)[0]
	testnet.AwaitPath(t, ep, "tcp", `^shm: .*another network namespace with no Driver\.Directory.*; rdma: .`)
	testnet.AwaitEchoes(t, testnet.StartLoad(t, ep))
}

// expectOnePath checks that the client leaves the second path alone, even while it looks for another.
func (h hosts) expectOnePath() {
	loads := h.load(4)
	dials := h.tcpDials()
	outages["cut"].begin(h, near, far)
	require.Eventually(h, func() bool { return h.tcpDials() >= dials+2 }, testnet.Patience, 50*time.Millisecond)
	outages["cut"].end(h, near, far)
	goOn(h.T, loads)
	assert.Zero(h, h.bytesSent(near2))
}

func dialsNothingOutsideItsSubnets(t *testing.T) {
	h := startHosts(t, farWildcard, auto.Driver{PeerTimeout: testnet.Patience})
	h.addPath(farOutside)
	h.near("route add " + farOutside.ip + " dev " + near2.device)
	h.far("route add " + near2.ip + " dev " + farOutside.device)
	h.expectOnePath()

	c, err := net.Dial("tcp", farOutside.ip+farWildcard)
	require.NoError(t, err, "the address would have worked")
	require.NoError(t, c.Close())
}

func opensNothingOnAnotherInterface(t *testing.T) {
	h := startHosts(t, farAddr, auto.Driver{PeerTimeout: testnet.Patience})
	h.addPath(far2)
	h.expectOnePath()

	out, err := exec.Command("nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", h.server.Pid()), "ss", "-Hltun").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Regexp(t, `^tcp .* `+regexp.QuoteMeta(farAddr)+` .*\n$`, string(out), "the server's only listening socket")
}

// outlivesOnePath logs the rates, which with -full are a figure.
func outlivesOnePath(t *testing.T, o outage, a, b side) {
	h := startHosts(t, farWildcard, auto.Driver{})
	h.addPath(far2)
	loads := h.load(8)
	echoed := func() (n int64) {
		for _, l := range loads {
			n += l.Echoed()
		}
		return n
	}
	megabits := func() float64 {
		before, began := echoed(), time.Now()
		time.Sleep(time.Second)
		return float64(echoed()-before) * 8e-6 / time.Since(began).Seconds()
	}
	bothCarry := func() {
		const enough = 1 << 20
		first, second := h.bytesSent(near), h.bytesSent(near2)
		require.Eventually(t, func() bool { return h.bytesSent(near) > first+enough && h.bytesSent(near2) > second+enough },
			testnet.Patience, 50*time.Millisecond, "traffic on both paths")
	}
	bothCarry()
	two := megabits()

	o.begin(h, a, b)
	began := time.Now()
	later := h.connect(4)
	connected := time.Since(began).Round(time.Millisecond)
	pause := goOn(t, loads)
	one := megabits()
	for _, ep := range later {
		loads = append(loads, testnet.StartLoad(t, ep))
	}
	loads = append(loads, h.load(4)...)

	o.end(h, a, b)
	bothCarry()
	goOn(t, loads)
	t.Logf("measured: %.0f Mbit/s on two paths and %.0f on one; a pause of %v, and Connects took %v", two, one, pause, connected)
}

// connectOnce returns a connection that has had its first traffic, and its load if it is to be busy.
func (h hosts) connectOnce(busy bool) (ep *endpoint.Endpoint, load *testnet.Load) {
	h.addPath(far2)
	ep = h.connect(1)[0]
	if busy {
		load = testnet.StartLoad(h, ep)
		testnet.AwaitEchoes(h, load)
	}
	time.Sleep(2 * time.Second)
	return ep, load
}

// endsWithoutAPath logs the times, and leaves room for a busy machine in what it asserts.
func endsWithoutAPath(t *testing.T, o outage, busy bool) {
	const timeout = 5 * time.Second
	h := startHosts(t, farWildcard, auto.Driver{PeerTimeout: timeout})
	ep, _ := h.connectOnce(busy)
	o.begin(h, near2, far2)
	o.begin(h, near, far)
	began, atClient := time.Now(), make(chan time.Duration, 1)
	ended := ep.NotifyDisconnect()
	ended.OnComplete(func(error) { atClient <- time.Since(began) })
	cause, err := h.server.Receive()
	require.NoError(t, err)
	server := time.Since(began)
	assert.Contains(t, cause, cm.ErrUnreachable.Error())
	require.ErrorIs(t, ended.Wait(testnet.Context(t)), cm.ErrUnreachable)
	client := <-atClient
	assert.Less(t, max(client, server), 2*timeout)
	t.Logf("measured: the client's end after %.1f s and the server's after %.1f s: %v", client.Seconds(), server.Seconds(), ended.Err())
}

// waitsForAPath mends only the path that was not dialled.
func waitsForAPath(t *testing.T, o outage, busy bool) {
	h := startHosts(t, farWildcard, auto.Driver{})
	ep, load := h.connectOnce(busy)
	o.begin(h, near2, far2)
	o.begin(h, near, far)
	time.Sleep(5 * time.Second)
	o.end(h, near2, far2)
	began := time.Now()
	if !busy {
		load = testnet.StartLoad(t, ep)
	}
	testnet.AwaitEchoes(t, load)
	t.Logf("measured: going on after %.1f s", time.Since(began).Seconds())
}
