package benchmarks

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm/shm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/tools/load"
)

// asShmServer, set in the environment, makes the test binary act as "wvsim serve".
const asShmServer = "BENCHMARKS_AS_SHM_SERVER"

// TestShmServer is the other process of BenchmarkShmCycles. It serves until its input ends.
func TestShmServer(t *testing.T) {
	if os.Getenv(asShmServer) == "" {
		t.Skip("BenchmarkShmCycles runs it")
	}
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		defer stop()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	_, err := load.Serve(ctx, shm.Driver{}, endpoint.Config{}, "127.0.0.1:0", func(a net.Addr) { fmt.Println(a) })
	require.NoError(t, err)
}

// BenchmarkShmCycles measures cycles between two processes, beside Go's net on
// loopback within one. TCP slows down as TIME_WAIT sockets pile up, so be fair to it:
// use a new network namespace and few iterations.
func BenchmarkShmCycles(b *testing.B) {
	const shmCycles, tcpCycles, inFlight = 30_000, 3000, 64
	server := exec.Command(os.Args[0], "-test.run=^TestShmServer$")
	server.Env = append(os.Environ(), asShmServer+"=1")
	stdin, err := server.StdinPipe()
	require.NoError(b, err)
	stdout, err := server.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, server.Start())
	defer func() {
		assert.NoError(b, stdin.Close())
		assert.NoError(b, server.Wait())
	}()
	addr, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(b, err)

	wv, tcp := compare(b, func() time.Duration {
		bench := load.Bench{Driver: shm.Driver{}, Connect: strings.TrimSpace(addr), Cycles: shmCycles, InFlight: inFlight}
		r, err := bench.Run(b.Context(), new(atomic.Int64))
		check(b, err)
		return r.Elapsed
	}, timed(func() { check(b, cycleOverTCP(tcpCycles, inFlight)) }))
	b.ReportMetric(shmCycles*1e9/wv, "shm-cycles/s")
	b.ReportMetric(tcpCycles*1e9/tcp, "net-cycles/s")
	b.ReportMetric(shmCycles*tcp/(tcpCycles*wv), "shm/net-rate")
}

// cycleOverTCP dials, sends 32 bytes, reads their echo and closes, again and again.
func cycleOverTCP(cycles int64, inFlight int) error {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	var server sync.WaitGroup
	defer server.Wait()
	defer func() { _ = ln.Close() }()
	server.Go(func() {
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			server.Go(func() {
				defer func() { _ = c.Close() }()
				var data [32]byte
				if _, err := io.ReadFull(c, data[:]); err == nil {
					_, _ = c.Write(data[:]) // the client reports a failure
					_, _ = c.Read(data[:])
				}
			})
		}
	})
	cycle := func() error {
		c, err := net.Dial("tcp", ln.Addr().String())
		if err != nil {
			return err
		}
		defer func() { _ = c.Close() }()
		var data [32]byte
		if _, err = c.Write(data[:]); err == nil {
			_, err = io.ReadFull(c, data[:])
		}
		return err
	}
	var started atomic.Int64
	var clients errgroup.Group
	for range inFlight {
		clients.Go(func() (err error) {
			for err == nil && started.Add(1) <= cycles {
				err = cycle()
			}
			return err
		})
	}
	return clients.Wait()
}
