//go:build rdma && guest

package rdmacm_test

// The tests with the tag guest run inside .ci/rdma-guest, on its devices rxe0 and siw0.

import (
	"bytes"
	"context"
	"encoding/json"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func TestConformance(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		cmtest.Run(t, cmtest.Config{Driver: n.Driver, Host: n.Host})
	})
}

var defaults endpoint.Config

func deviceOf(n *testnet.Net) string { return n.Driver.(rdmacm.Driver).Device }

func rxe(t testing.TB) *testnet.Net { return testnet.Transports[0].Net(t) }
func siw(t testing.TB) *testnet.Net { return testnet.Transports[1].Net(t) }

// start runs a command line. output waits for its exit, and stop ends it first.
func start(t testing.TB, line ...string) (output func() string, stop func()) {
	ctx, stop := context.WithTimeout(context.Background(), 2*testnet.Patience)
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, "stdbuf", append([]string{"-oL"}, strings.Fields(strings.Join(line, " "))...)...)
	cmd.Stdout, cmd.Stderr = &out, &out
	require.NoError(t, cmd.Start())
	output = sync.OnceValue(func() string {
		if err := cmd.Wait(); err != nil {
			out.WriteString(err.Error())
		}
		return out.String()
	})
	t.Cleanup(func() {
		stop()
		output()
	})
	return output, stop
}

func run(t testing.TB, line ...string) string {
	output, _ := start(t, line...)
	return output()
}

var lastPort = 21000

func unusedAddr(n *testnet.Net) (addr, port string) {
	lastPort++
	port = strconv.Itoa(lastPort)
	return net.JoinHostPort(n.Host, port), port
}

func awaitListener(t testing.TB, n *testnet.Net, addr string) {
	require.Eventually(t, func() bool {
		for line := range strings.Lines(run(t, "rdma resource show cm_id link", deviceOf(n))) {
			if strings.Contains(line, "LISTEN") && strings.Contains(line, addr) {
				return true
			}
		}
		return false
	}, testnet.Patience, 20*time.Millisecond)
}

// resources are the kernel's objects on one device.
type resources struct {
	PD, CQ, QP, MR, Ctx int
	IDs                 int `json:"cm_id"`
}

func countResources(t testing.TB, n *testnet.Net) resources {
	var counts []resources
	assert.NoError(t, json.Unmarshal([]byte(run(t, "rdma -j resource show", deviceOf(n))), &counts))
	require.Len(t, counts, 1)
	return counts[0]
}

// baseline counts after one use, from which on librdmacm keeps a context open.
func baseline(t testing.TB, n *testnet.Net) resources {
	require.NoError(t, n.Provider(t, defaults).Close())
	return countResources(t, n)
}
