package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/internal/child"
)

// asCommand, set in the environment, makes the test binary act as wvsim.
const asCommand = "WVSIM_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	if err := os.Setenv(asCommand, "1"); err != nil { // for the processes that stress starts
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

type result struct {
	status         int
	stdout, stderr string
}

func wvsim(ctx context.Context, args string) result {
	var stdout, stderr strings.Builder
	status := run(ctx, strings.Fields(args), &stdout, &stderr)
	return result{status, stdout.String(), stderr.String()}
}

// rows decodes without the command's own types, so that a renamed field shows.
func (r result) rows(t *testing.T) (rows []map[string]any) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(r.stdout), &rows), r.stderr)
	return rows
}

// listening starts a server, and returns its address and a wait for its result.
func listening(ctx context.Context, t *testing.T, args string) (addr string, wait func() result) {
	t.Helper()
	r, w := io.Pipe()
	var stderr strings.Builder
	status := make(chan int, 1)
	go func() {
		status <- run(ctx, strings.Fields(args), w, &stderr)
		_ = w.Close()
	}()
	stdout := bufio.NewReader(r)
	return readAddr(t, stdout), func() result {
		rest, _ := io.ReadAll(stdout)
		return result{<-status, string(rest), stderr.String()}
	}
}

func readAddr(t *testing.T, stdout *bufio.Reader) string {
	t.Helper()
	line, err := stdout.ReadString('\n')
	require.NoError(t, err)
	addr, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	require.True(t, ok, line)
	return addr
}

// silent returns the address of a TCP listener that never answers.
func silent(t *testing.T) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	return ln.Addr().String()
}

func TestWrongUsageExits2(t *testing.T) {
	for args, want := range map[string]string{
		"":                                       "a command is missing",
		"nosuch":                                 `unknown command "nosuch"`,
		"help nosuch":                            `unknown command "nosuch"`,
		"completion":                             "a command is missing",
		"completion nosuch":                      `unknown command "nosuch"`,
		"--nosuch":                               "unknown flag",
		"bench stray":                            `unexpected argument "stray"`,
		"bench --size 1":                         "unknown flag: --size\nRun \"wvsim bench --help\"",
		"bench -n":                               "needs an argument",
		"bench -n 0":                             "from 1 to",
		"bench -n -5":                            "from 1 to",
		"bench -n many":                          "whole number",
		"bench --inflight 100001":                "from 1 to 100000",
		"bench --workers 0":                      "from 1 to 10000",
		"bench --mode fast":                      "want both or async or sync",
		"bench --transport tcp":                  "want sim, auto, auto:PATHS (any of shm,rdma,tcp), iwarp, shm",
		"bench --transport auto:udp":             `no path is named "udp"`,
		"bench --timeout 0":                      "from 1ms to",
		"bench --device-delay 1ms":               "add --transport sim",
		"bench --transport sim --device-delay 1": "with its unit",
		"bench --transport sim --device-delay -1ms":        "from 0s to 1s",
		"bench --transport sim --connect 127.0.0.1:1":      "does not apply to sim",
		"bench --listen 127.0.0.1:0 --connect 127.0.0.1:1": "not both",
		"bench --connect 127.0.0.1":                        "missing port",
		"bench --connect 127.0.0.1:0":                      "port from 1",
		"bench --connect=":                                 "missing address",
		"bench --transport rdmacm:a --device b":            "two devices",
		"crash -n 0":                                       "from 1 to",
		"crash --transport iwarp":                          "want sim",
		"serve stray":                                      "unexpected argument",
		"serve --transport sim":                            "want auto",
		"serve --listen 127.0.0.1:65536":                   "0 to 65535",
		"ping":                                             "either --listen or --connect",
		"ping --listen 127.0.0.1:0 --connect 127.0.0.1:1":  "either --listen or --connect",
		"ping --connect 127.0.0.1:1 --size 65536":          "from 1 to 65535",
	} {
		r := wvsim(t.Context(), args)
		assert.Equal(t, 2, r.status, args)
		assert.Contains(t, r.stderr, want, args)
		assert.Empty(t, r.stdout, args)
		if want != "a command is missing" {
			assert.Regexp(t, `^wvsim.*\nRun "wvsim.* --help" for usage.\n$`, r.stderr)
		}
	}
}

func TestHelpExits0(t *testing.T) {
	for args, want := range map[string]string{
		"--help": "crash", "help": "crash", "help bench": "--inflight", "serve -h": "65536 bytes",
		"--version": "wvsim version", "completion bash": "bash completion", "__complete bench --mode a": "async",
	} {
		r := wvsim(t.Context(), args)
		assert.Zero(t, r.status, args)
		assert.Contains(t, r.stdout, want, args)
	}
}

func TestBenchJSON(t *testing.T) {
	for args, transport := range map[string]string{"": "iwarp", "--transport auto": "auto", "--transport Auto:TCP": "auto:tcp", "--mux": "mux+iwarp", "--transport Mux+iWARP": "mux+iwarp", "--transport mux+sim": "mux+sim", "--transport SIM --mode Both --device-delay 1US": "sim"} {
		r := wvsim(t.Context(), "bench -n 100 --json "+args)
		assert.Zero(t, r.status)
		assert.Empty(t, r.stderr, "no progress bar off a terminal")
		rows := r.rows(t)
		require.Len(t, rows, 2)
		for i, mode := range []string{"sync", "async"} {
			assert.Subset(t, rows[i], map[string]any{"transport": transport, "mode": mode, "cycles": 100.0, "failed": 0.0, "leaked": 0.0})
			for _, field := range []string{"per_second", "p50_us", "p99_us", "blocked_us", "seconds", "allocations"} {
				assert.Contains(t, rows[i], field)
			}
		}
	}
}

// In a bubble only the device delay takes time, so the figures are known.
func TestBenchTable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const args = "bench --transport sim --device-delay 1ms -n 160 --inflight "
		out := wvsim(t.Context(), args+"16").stdout
		assert.Regexp(t, `sim +sync +160 +0 +0 +994 +2ms +2ms +1ms +-\n`, out)
		assert.Regexp(t, `sim +async +160 +0 +0 +8000 +2ms +2ms +0s +8.05x\n`, out)
		assert.Contains(t, out, "modelled. 1ms was asked for, and 1ms applied")
		assert.NotContains(t, out, "gains nothing")
		assert.Contains(t, wvsim(t.Context(), args+"1").stdout, "sim: async gains nothing")
	})
}

func TestBenchWithNoFlagsShowsIwarpAutoAndSim(t *testing.T) {
	all := []string{"iwarp 0s", "auto 0s", "auto:tcp 0s", "sim 1ms", "mux+sim 1ms"}
	for args, want := range map[string][]string{
		"":                all,
		"--json":          all,
		"-n 5":            {"iwarp 0s"},
		"--mux":           {"mux+iwarp 0s"},
		"--transport sim": {"sim 0s"},
	} {
		cmd := &cobra.Command{Args: noArgs}
		f := addBenchFlags(cmd)
		require.NoError(t, cmd.ParseFlags(strings.Fields(args)))
		require.NoError(t, cmd.ValidateArgs(nil))
		var got []string
		for _, s := range f.transports(cmd) {
			got = append(got, s.name()+" "+s.delay.String())
		}
		assert.Equal(t, want, got, args)
	}
}

func TestInterruptedRunsPrintWhatTheyMeasured(t *testing.T) {
	for args, count := range map[string]string{"bench --transport sim --device-delay 1ms": "cycles", "crash": "trials"} {
		synctest.Test(t, func(t *testing.T) {
			interrupted := func(args string) result {
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
				defer cancel()
				return wvsim(ctx, args)
			}
			assert.Contains(t, interrupted(args).stdout, "Interrupted")
			r := interrupted(args + " --json")
			assert.Zero(t, r.status, r.stderr)
			rows := r.rows(t)
			require.Len(t, rows, 1)
			assert.Subset(t, rows[0], map[string]any{"interrupted": true, "leaked": 0.0})
			assert.Positive(t, rows[0][count])
		})
	}
}

func TestBenchAgainstASilentServerExits1(t *testing.T) {
	r := wvsim(t.Context(), "bench -n 1000000 --inflight 4 --timeout 50ms --json --connect "+silent(t))
	assert.Equal(t, 1, r.status)
	assert.Contains(t, r.stderr, "timed out")
	assert.NotContains(t, r.stderr, "Usage")
	rows := r.rows(t)
	require.Len(t, rows, 1)
	assert.Zero(t, rows[0]["cycles"])
	assert.Positive(t, rows[0]["failed"])
}

func TestPortInUseExits1(t *testing.T) {
	addr := silent(t)
	for _, command := range []string{"bench", "serve", "ping"} {
		r := wvsim(t.Context(), command+" --listen "+addr)
		assert.Equal(t, 1, r.status, command)
		assert.Contains(t, r.stderr, "listen iwarp "+addr, command)
	}
}

func TestCrashJSON(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := wvsim(t.Context(), "crash -n 4 --json")
		assert.Zero(t, r.status)
		rows := r.rows(t)
		require.Len(t, rows, 3)
		assert.Subset(t, rows[0], map[string]any{"mode": "no-flush", "trials": 4.0, "use_after_destroy": 4.0})
		assert.Subset(t, rows[1], map[string]any{"mode": "sync", "trials": 4.0, "use_after_destroy": 0.0})
		assert.Subset(t, rows[2], map[string]any{"mode": "flush", "trials": 4.0, "use_after_destroy": 0.0})
	})
}

func TestPing(t *testing.T) {
	for _, c := range []struct {
		server, client             string
		serverStatus, clientStatus int
		served, said               string
	}{
		{"", "", 0, 0, "served 10 rounds", "10 of 10 rounds of 64 bytes"},
		{"-n 3", "-n 3 --size 65535", 0, 0, "served 3 rounds", "3 of 3 rounds of 65535 bytes"},
		{"-n 4", "-n 3", 1, 0, "left after 3 rounds, want at least 4", "3 of 3"},
		{"--size 63", "", 1, 1, "64 bytes, want 1 to 63", "0 of 10"},
	} {
		addr, wait := listening(t.Context(), t, "ping --listen 127.0.0.1:0 "+c.server)
		client, server := wvsim(t.Context(), "ping --connect "+addr+" "+c.client), wait()
		assert.Equal(t, c.clientStatus, client.status, client.stderr)
		assert.Contains(t, client.stdout, c.said)
		assert.Equal(t, c.serverStatus, server.status, server.stderr)
		assert.Contains(t, server.stdout+server.stderr, c.served)
	}
}

func TestPingAgainstServe(t *testing.T) {
	for _, transport := range []string{"auto", "iwarp", "mux+iwarp"} {
		ctx, stop := context.WithCancel(t.Context())
		addr, served := listening(ctx, t, "serve --transport "+transport)
		r := wvsim(ctx, "ping --size 65535 --transport "+transport+" --connect "+addr)
		stop()
		assert.Zero(t, r.status, r.stderr)
		assert.Contains(t, r.stdout, "10 of 10 rounds")
		assert.Contains(t, served().stdout, "served 1 connections")
	}
}

func TestAutoAndIwarpTurnAwayEachOthersClients(t *testing.T) {
	for _, c := range []struct{ server, client, said string }{
		{"auto", "iwarp", "does not speak iWARP"},
		{"iwarp", "auto", "does not use auto.Driver"},
	} {
		ctx, stop := context.WithCancel(t.Context())
		addr, served := listening(ctx, t, "serve --transport "+c.server)
		r := wvsim(ctx, "bench -n 5 --transport "+c.client+" --connect "+addr)
		stop()
		assert.Equal(t, 1, r.status)
		assert.Contains(t, r.stderr, c.said)
		assert.Contains(t, served().stdout, "served 0 connections")
	}
}

func TestAFailedWriteExits1(t *testing.T) {
	r, closed := io.Pipe()
	require.NoError(t, r.Close())
	for _, args := range []string{"--help", "--version", "completion bash", "devices", "bench -n 1 --json", "serve", "ping --listen 127.0.0.1:0", "stress --transport sim --duration 1h"} {
		var stderr strings.Builder
		assert.Equal(t, 1, run(t.Context(), strings.Fields(args), closed, &stderr), args)
		assert.Contains(t, stderr.String(), "standard output: "+io.ErrClosedPipe.Error(), args)
	}
}

func TestServeUntilSignalled(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot signal a child")
	}
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		cmd := child.Self("serve")
		server, addr, err := child.StartServer(cmd)
		require.NoError(t, err)
		r := wvsim(t.Context(), "bench -n 50 --connect "+addr)
		assert.Zero(t, r.status, r.stderr)

		require.NoError(t, cmd.Process.Signal(signal))
		last, _ := server.Receive()
		assert.NoError(t, server.Wait())
		assert.Regexp(t, `^served \d+ connections and echoed 0 messages$`, last)
	}
}
