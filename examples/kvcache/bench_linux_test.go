package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/endpoint"
)

const (
	listSize = 4 << 20
	// benchServer has a transport's name, in the process that BenchmarkLists starts.
	benchServer = "KVCACHE_BENCH_SERVER"
)

// BenchmarkLists moves lists of 4 MiB, whose pieces of 4 KiB are scattered, to and from a second
// process. Each round has a few calls of the cache, and as many of a plain TCP protocol that
// uses writev and readv. It reports medians over the rounds; "x-tcp" is the ratio of the rates.
func BenchmarkLists(b *testing.B) {
	if name := os.Getenv(benchServer); name != "" {
		serveBoth(b, name)
		return
	}
	for _, name := range []string{"auto:tcp", "iwarp", "shm"} {
		b.Run(name, func(b *testing.B) {
			cache, plain, pieces := dialBoth(b, name)
			want := bytes.Join(pieces, nil)
			b.Run("put", func(b *testing.B) {
				compare(b, func() error { return result(cache.Put(b.Context(), "k", pieces)) }, func() error { return plain.put(pieces) })
			})
			b.Run("get", func(b *testing.B) {
				gets := []func() error{func() error { return result(cache.Get(b.Context(), "k", pieces)) }, func() error { return plain.get(pieces) }}
				require.NoError(b, result(cache.Put(b.Context(), "k", pieces)))
				require.NoError(b, plain.put(pieces))
				for _, get := range gets {
					for _, piece := range pieces {
						clear(piece)
					}
					require.NoError(b, get())
					require.True(b, bytes.Equal(want, bytes.Join(pieces, nil)))
				}
				compare(b, gets[0], gets[1])
			})
		})
	}
}

func compare(b *testing.B, cache, plain func() error) {
	const calls = 8
	rate := func(call func() error) float64 {
		start := time.Now()
		for range calls {
			require.NoError(b, call())
		}
		return calls * listSize / 1e6 / time.Since(start).Seconds()
	}
	figures := map[string][]float64{}
	for b.Loop() {
		ours, theirs := rate(cache), rate(plain)
		for unit, figure := range map[string]float64{"MB/s": ours, "tcp-MB/s": theirs, "x-tcp": ours / theirs} {
			figures[unit] = append(figures[unit], figure)
		}
	}
	for unit, all := range figures {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2], unit)
	}
	b.ReportMetric(0, "ns/op")
}

func dialBoth(b *testing.B, name string) (*Client, plainClient, [][]byte) {
	server := exec.Command(os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkLists$")
	server.Env, server.Stderr = append(os.Environ(), benchServer+"="+name), os.Stderr
	lifeline, err := server.StdinPipe()
	require.NoError(b, err)
	stdout, err := server.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, server.Start())
	b.Cleanup(func() {
		require.NoError(b, lifeline.Close())
		require.NoError(b, server.Wait())
	})
	lines := bufio.NewReader(stdout)
	tcp, err := net.Dial("tcp", readAddr(b, lines))
	require.NoError(b, err)
	b.Cleanup(func() { _ = tcp.Close() })

	driver, err := named.Parse(name)
	require.NoError(b, err)
	p, err := endpoint.Open(driver, endpoint.Config{})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, p.Close()) })
	cache, err := Dial(b.Context(), p, readAddr(b, lines))
	require.NoError(b, err)
	b.Cleanup(cache.Close)

	region, err := p.Register(random(listSize, 1), cm.Local)
	require.NoError(b, err)
	pieces := split(region.Bytes(), pieceSize)
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(pieces), func(i, j int) { pieces[i], pieces[j] = pieces[j], pieces[i] })
	return cache, plainClient{tcp.(*net.TCPConn)}, pieces
}

// serveBoth returns when its standard input ends.
func serveBoth(b *testing.B, name string) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	fmt.Println("listening on", ln.Addr())
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
		_ = ln.Close()
	}()
	go servePlain(ln)
	o := options{addr: "127.0.0.1:0", slots: 2, slotSize: listSize}
	require.NoError(b, o.driver.UnmarshalText([]byte(name)))
	require.NoError(b, o.run(ctx, []string{"serve"}, nil, os.Stdout))
	b.SkipNow() // or it would be run again
}

// servePlain serves one connection. A request is its op in one byte, and the reply to a put is
// one byte. Like the cache, it keeps the old value until the new one is whole.
func servePlain(ln net.Listener) {
	c, err := ln.Accept()
	if err != nil {
		return
	}
	defer c.Close()
	value, spare, request := make([]byte, listSize), make([]byte, listSize), make([]byte, 1)
	for _, err = c.Read(request); err == nil; _, err = c.Read(request) {
		answer := value
		if op(request[0]) == opPut {
			if _, err := io.ReadFull(c, spare); err != nil {
				return
			}
			value, spare, answer = spare, value, request
		}
		if _, err := c.Write(answer); err != nil {
			return
		}
	}
}

type plainClient struct{ *net.TCPConn }

func (c plainClient) put(pieces [][]byte) error {
	buffers := append(net.Buffers{{byte(opPut)}}, pieces...)
	if _, err := buffers.WriteTo(c.TCPConn); err != nil {
		return err
	}
	_, err := c.Read(make([]byte, 1))
	return err
}

func (c plainClient) get(pieces [][]byte) error {
	if _, err := c.Write([]byte{byte(opGet)}); err != nil {
		return err
	}
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	rest := slices.Clone(pieces)
	var failure error
	err = raw.Read(func(fd uintptr) (done bool) {
		for len(rest) > 0 && failure == nil {
			n, err := unix.Readv(int(fd), rest[:min(len(rest), 256)]) // more would only cost time to list
			switch {
			case errors.Is(err, unix.EAGAIN):
				return false
			case errors.Is(err, unix.EINTR):
			case n <= 0:
				failure = cmp.Or(err, io.ErrUnexpectedEOF)
			}
			for ; n > 0 && n >= len(rest[0]); rest = rest[1:] {
				n -= len(rest[0])
			}
			if n > 0 {
				rest[0] = rest[0][n:]
			}
		}
		return true
	})
	return cmp.Or(err, failure)
}
