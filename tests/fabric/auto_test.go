//go:build rdma && guest

package fabric

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// These tests are not parallel, and so run before the others have added the dozens of devices that auto would look at.

const rdmaOrTCP = auto.RDMA | auto.TCP

// loadServer has the default paths.
func loadServer(t *testing.T, host string) (p *endpoint.Provider, port int) {
	p = open(t, auto.Driver{})
	l := listen(t, p, at(host, 0))
	serve(t, l, func(ep *endpoint.Endpoint) { _ = testnet.Echo(t.Context(), ep) }) // the client checks
	return p, portOf(l.Addr())
}

func dialAuto(t *testing.T, paths auto.Paths, addr string) *endpoint.Endpoint {
	ep, err := open(t, auto.Driver{Paths: paths}).Dial(testnet.Context(t), addr, cm.Params{})
	require.NoError(t, err)
	return ep
}

// hasTCP reports whether a TCP connection to that port of an IPv4 address is established.
func hasTCP(t *testing.T, port int) bool {
	table, err := os.ReadFile("/proc/net/tcp")
	assert.NoError(t, err)
	return regexp.MustCompile(fmt.Sprintf(`:%04X 01 `, port)).Match(table)
}

func TestAutoUsesADevice(t *testing.T) {
	for device, host := range map[string]string{"rxe0": os.Getenv("RXE_ADDR"), "siw0": os.Getenv("SIW_ADDR")} {
		for name, c := range map[string]struct {
			paths    auto.Paths
			listenAt string
		}{"one address": {rdmaOrTCP, host}, "wildcard": {rdmaOrTCP, ""}, "RDMA alone": {auto.RDMA, host}} {
			t.Run(device+"/"+name, func(t *testing.T) {
				_, port := loadServer(t, c.listenAt)
				ep := dialAuto(t, c.paths, at(host, port))
				if c.paths == auto.RDMA {
					assert.Equal(t, "rdma:"+device, ep.Stats().Path, "from the start")
				}
				load := testnet.StartLoad(t, ep)
				testnet.AwaitPath(t, ep, "rdma:"+device, "^shm: the client's Driver.Paths lacks it$")
				for range 5 { // A machine that stalls sends the link back to TCP for a moment.
					eventually(t, "the link to have no other wire", func() bool { return !hasTCP(t, port) })
					testnet.AwaitEchoes(t, load)
					if !hasTCP(t, port) {
						return
					}
				}
				t.Error("the link does not stay off TCP")
			})
		}
	}
}

func TestAutoListensOnlyWhereItIsTold(t *testing.T) {
	const listeners = "rdma resource show cm_id state LISTEN"
	_, port := loadServer(t, "127.0.0.1")
	testnet.AwaitPath(t, dialAuto(t, rdmaOrTCP, at("127.0.0.1", port)), "tcp", "rdma: at the server, no device has the listener's address")
	assert.Empty(t, sh(t, listeners))
	loadServer(t, os.Getenv("RXE_ADDR"))
	assert.Regexp(t, `^link rxe0/.* src-addr `+os.Getenv("RXE_ADDR")+`:.*\n$`, sh(t, listeners))
}

func TestAutoConformance(t *testing.T) {
	cmtest.Run(t, cmtest.Config{Driver: auto.Driver{Paths: auto.RDMA}, Host: os.Getenv("SIW_ADDR")})
}

// unlimitedServer, set in the environment, makes the test binary a process with little locked memory.
const unlimitedServer = "WV_TEST_UNLIMITED_SERVER"

func TestAutoWithLittleLockedMemory(t *testing.T) {
	host := os.Getenv("RXE_ADDR")
	if addr := os.Getenv(unlimitedServer); addr != "" {
		useLittleLockedMemory(t, host, addr)
		return
	}
	server, port := loadServer(t, host)
	const nobody = 65534 // The limit does not hold for root, and the binary's directory is root's alone.
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	child.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	child.Env = append(os.Environ(), unlimitedServer+"="+at(host, port))
	out, err := child.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Zero(t, server.Stats().Links.StepsDown, "an attempt that fails leaves the link alone")
}

func useLittleLockedMemory(t *testing.T, host, unlimited string) {
	const oneWire = 2 << 20
	staysOnTCP := func(name string, limit uint64, addr string) {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: oneWire}))
			if addr == "" {
				_, port := loadServer(t, host)
				addr = at(host, port)
			}
			ep := dialAuto(t, rdmaOrTCP, addr)
			testnet.AwaitPath(t, ep, "tcp", "rdma: .*ulimit -l")
			testnet.AwaitEchoes(t, testnet.StartLoad(t, ep))
		})
	}
	staysOnTCP("the client lacks it", 64<<10, unlimited)
	staysOnTCP("both lack it", 0, "")
	staysOnTCP("the client leaves the server none", oneWire, "")
}

// TCP between two addresses of this machine does not take the cable.
func TestAutoOutlivesItsDevice(t *testing.T) {
	c := newCable(t, 1500, 1500)
	_, port := loadServer(t, c.b.ip)
	ep := dialAuto(t, rdmaOrTCP, at(c.b.ip, port))
	load := testnet.StartLoad(t, ep)
	isOnTheCable := func(after string) {
		testnet.AwaitPath(t, ep, "rdma:"+c.a.Device, "")
		c.impair(0, nil)
		eventually(t, "traffic on the cable", func() bool { return len(c.frames("request")) > 512 || load.Err() != nil })
		testnet.AwaitEchoes(t, load)
		t.Logf("%s, the longest pause was %v", after, load.Pause())
	}
	isOnTCP := func(after string) {
		testnet.AwaitPath(t, ep, "tcp", "rdma: .")
		testnet.AwaitEchoes(t, load)
		t.Logf("%s, the longest pause was %v (%s)", after, load.Pause(), ep.Stats().PathNote)
	}
	isOnTheCable("after the start")

	c.cut()
	isOnTCP("after the cut")
	c.impair(0, nil)
	isOnTheCable("after the mending")

	for _, device := range []string{c.b.Device, c.a.Device} {
		// The command ends only when this process has let go of the device.
		require.NoError(t, exec.CommandContext(testnet.Context(t), "rdma", "link", "delete", device).Run())
		isOnTCP("after deleting " + device)
		addDevice(t, "rxe", device)
		isOnTheCable("after adding " + device)
	}
}
