package metrics

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

const peerDriver = "WV_TEST_PEER_DRIVER"

func netOf(t *testing.T, name string) *testnet.Net {
	driver, err := named.Parse(name)
	require.NoError(t, err)
	return &testnet.Net{Driver: driver, Host: "127.0.0.1", MayLose: true}
}

// servePeer is the child process. It offers its clients a region, and lasts as long as its input.
func servePeer(t *testing.T, n *testnet.Net) {
	p := n.Provider(t, endpoint.Config{})
	region, err := p.Alloc(8, cm.RemoteRead)
	require.NoError(t, err)
	advert, _ := region.Remote().MarshalBinary()
	l := n.Listen(t, p)
	fmt.Println(l.Addr())
	for range 2 {
		ep, err := l.GetRequest(testnet.Context(t))
		require.NoError(t, err)
		ep.Accept(cm.Params{PrivateData: advert})
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func startPeer(t *testing.T, driver string) (process *os.Process, addr string) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stderr = append(os.Environ(), peerDriver+"="+driver), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context has killed it.
	addr, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	return cmd.Process, strings.TrimSpace(addr)
}

func TestPageAndMetricsNameAStoppedPeer(t *testing.T) {
	t.Parallel()
	if driver := os.Getenv(peerDriver); driver != "" {
		servePeer(t, netOf(t, driver))
		return
	}
	cases := map[string][]finding{}
	for _, driver := range []string{"iwarp", "shm", "mux+iwarp"} {
		peer, addr := startPeer(t, driver)
		dial := func() (*endpoint.Provider, *endpoint.Endpoint) {
			p := netOf(t, driver).Provider(t, endpoint.Config{})
			ep, err := p.Dial(testnet.Context(t), addr, cm.Params{})
			require.NoError(t, err)
			return p, ep
		}
		reading, reader := dial()
		sending, sender := dial()
		require.NoError(t, peer.Signal(syscall.SIGSTOP))
		require.NoError(t, unix.Waitid(unix.P_PID, peer.Pid, new(unix.Siginfo), unix.WSTOPPED, nil))

		var remote cm.Remote
		require.NoError(t, remote.UnmarshalBinary(reader.PrivateData()))
		for range 8 {
			reader.Read(make([]byte, 8), remote)
		}
		flood(sender)
		cases[driver+"/Reads"] = []finding{stuckOn(reading, reader, "no_answer"), atLeast(reading, "wv_oldest_pending_seconds", 1), pageSays(reading, "8 read")}
		cases[driver+"/Sends"] = []finding{stuckOn(sending, sender, "peer_not_receiving")}
	}
	expect(t, cases)
}
