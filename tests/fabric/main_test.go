//go:build rdma && guest

package fabric

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) {
	if _, err := net.InterfaceByName("net-rxe"); err != nil {
		fmt.Println("run these tests in .ci/rdma-guest")
		os.Exit(1)
	}
	net.DefaultResolver.PreferGo = true
	if err := writeHostsFile(); err != nil && os.Getenv(unlimitedServer) == "" {
		fmt.Println(err)
		os.Exit(1)
	}
	_ = flag.Set("test.parallel", "16") // most of the time is spent waiting for timeouts
	goleak.VerifyTestMain(m)
}

func sh(t *testing.T, format string, args ...any) string {
	t.Helper()
	out, err := exec.Command("sh", "-ec", fmt.Sprintf(format, args...)).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

// ip runs the commands, one a line, in one process: starting one is slow in the guest.
func ip(t *testing.T, format string, args ...any) {
	t.Helper()
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(fmt.Sprintf(format, args...) + "\n")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func sysctl(t *testing.T, path, value string) {
	require.NoError(t, os.WriteFile("/proc/sys/net/"+path, []byte(value), 0))
}

func eventually(t *testing.T, what string, f func() bool) {
	t.Helper()
	require.Eventually(t, f, testnet.Patience, 200*time.Millisecond, what)
}

// stopwatch returns a clock that stands still while the machine is too busy to run it.
func stopwatch(t *testing.T) (elapsed func() time.Duration) {
	const tick = 100 * time.Millisecond
	var ticks atomic.Int64
	var running sync.WaitGroup
	running.Go(func() {
		for time.Sleep(tick); t.Context().Err() == nil; time.Sleep(tick) {
			ticks.Add(1)
		}
	})
	t.Cleanup(running.Wait)
	return func() time.Duration { return time.Duration(ticks.Load()) * tick }
}

func open(t *testing.T, d cm.Driver) *endpoint.Provider {
	t.Helper()
	return (&testnet.Net{Driver: d, MayLose: true}).Provider(t, endpoint.Config{})
}

func at(host string, port any) string { return net.JoinHostPort(host, fmt.Sprint(port)) }

func portOf(a net.Addr) int { return a.(*net.TCPAddr).Port }

func listen(t *testing.T, p *endpoint.Provider, addr string) *endpoint.Listener {
	t.Helper()
	l, err := p.Listen(addr)
	require.NoError(t, err)
	return l
}

// serve calls f for each request until the test ends, and then frees the endpoint.
func serve(t *testing.T, l *endpoint.Listener, f func(*endpoint.Endpoint)) {
	var serving sync.WaitGroup
	serving.Go(func() {
		for ep, err := l.GetRequest(t.Context()); err == nil; ep, err = l.GetRequest(t.Context()) {
			serving.Go(func() {
				defer ep.Free()
				f(ep)
			})
		}
	})
	t.Cleanup(serving.Wait)
}

// echoAt answers the first message of each connection with itself.
func echoAt(t *testing.T, p *endpoint.Provider, addr string) *endpoint.Listener {
	t.Helper()
	l := listen(t, p, addr)
	serve(t, l, func(ep *endpoint.Endpoint) {
		b := make([]byte, 64)
		recv := ep.Recv(b)
		if irp.WaitAll(t.Context(), ep.Accept(cm.Params{}), recv) == nil {
			_ = irp.WaitAll(t.Context(), ep.Send(b[:recv.N()]), ep.NotifyDisconnect()) // the client checks
		}
	})
	return l
}

func ping(ctx context.Context, ep *endpoint.Endpoint) error {
	got := make([]byte, 64)
	recv := ep.Recv(got)
	if err := irp.WaitAll(ctx, ep.Send([]byte("ping")), recv); err != nil {
		return err
	}
	if string(got[:recv.N()]) != "ping" {
		return fmt.Errorf("the echo is %q", got[:recv.N()])
	}
	return nil
}

// visit connects, makes one round trip and leaves. If from is not empty, it binds to that.
func visit(t *testing.T, p *endpoint.Provider, from, to string) (local net.Addr, err error) {
	ctx := testnet.Context(t)
	ep, err := p.NewEndpoint()
	if err != nil {
		return nil, err
	}
	defer ep.Free()
	if from != "" {
		err = ep.Bind(from)
	}
	if err == nil {
		err = ep.Connect(to, cm.Params{}).Wait(ctx)
	}
	if err == nil {
		err = ping(ctx, ep)
	}
	return ep.LocalAddr(), err
}

func reach(t *testing.T, p *endpoint.Provider, addr string) {
	t.Helper()
	_, err := visit(t, p, "", addr)
	require.NoError(t, err)
}
