//go:build guest

package iwarp_test

import (
	"context"
	"net/netip"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/iwarp/internal/portmap"
	"github.com/wv/wv/cmd/wvsim/rping"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func shell(t *testing.T, script string) string {
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

// listenInNamespace makes the listener's sockets there, on a thread that then ends.
func listenInNamespace(t *testing.T, p *endpoint.Provider, namespace, addr string) (l *endpoint.Listener) {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		fd, err := unix.Open("/run/netns/"+namespace, unix.O_RDONLY, 0)
		if err == nil {
			defer unix.Close(fd)
			err = unix.Setns(fd, unix.CLONE_NEWNET)
		}
		if err == nil {
			l, err = p.Listen(addr)
		}
		done <- err
	}()
	require.NoError(t, <-done)
	return l
}

// wv listens in a namespace of its own, where iwpmd cannot answer for it.
func TestSiwWithIwpmd(t *testing.T) {
	const near, far = "198.51.100.1", "198.51.100.2"
	shell(t, `ip netns add far
		ip link add near up type veth peer name far netns far
		ip addr add `+near+`/24 dev near
		ip -n far addr add `+far+`/24 dev far
		ip -n far link set far up
		rdma link add siw-near type siw netdev near`)
	tool(t, "iwpmd --systemd")
	require.Eventually(t, func() bool { return strings.Contains(shell(t, "ss -Hlun"), ":3935") }, testnet.Patience, 20*time.Millisecond)
	p := provider(t, iwarp.Driver{PortMapper: true})

	t.Run("rping finds wv", func(t *testing.T) {
		l := listenInNamespace(t, p, "far", far+":7471")
		defer l.Close()
		var took time.Duration
		for range 2 { // The first also loads the program.
			start := time.Now()
			output, _ := tool(t, "rping -c -v -V -a % -p 7471 -S 64 -C 1", far)
			ep, err := l.GetRequest(testnet.Context(t))
			require.NoError(t, err)
			took = time.Since(start)
			_, err = rping.Serve(testnet.Context(t), ep, 64)
			require.NoError(t, err)
			require.Contains(t, output(), "ping data:")
		}
		t.Log("the request came after", took)
		assert.Less(t, took, 8*time.Second, "unanswered, iwpmd waits for 10")
	})
	t.Run("wv finds rping", func(t *testing.T) { pingSiw(t, p, 3, 1, 64) })
	// siw keeps its port, so only the time shows that a Query was answered.
	t.Run("iwpmd answers wv", func(t *testing.T) {
		addr := netip.MustParseAddrPort(near + ":7472")
		assert.Eventually(t, func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 900*time.Millisecond)
			defer cancel()
			_, err := portmap.Query(ctx, addr, addr)
			return err == nil
		}, testnet.Patience, 20*time.Millisecond)
	})
}
