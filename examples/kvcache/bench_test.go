package main

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/internal/child"
)

const benchSize = 4 << 20

// BenchmarkValues moves values of 4 MiB to and from a node in a second process. Each round has a few
// calls of the cache, and as many of a plain TCP protocol on one connection. It reports medians over
// the rounds; "x-tcp" is the ratio of the rates.
func BenchmarkValues(b *testing.B) {
	for _, path := range []string{"tcp", "shm"} {
		b.Run(path, func(b *testing.B) {
			o, _ := parse("-paths", path)
			p, err := o.open()
			require.NoError(b, err)
			b.Cleanup(func() { require.NoError(b, p.Close()) })
			cache := Client{p, []string{startServer(b, "node", "-paths", path, "-slots", "3")}}
			plain, err := net.Dial("tcp", startServer(b, "plain"))
			require.NoError(b, err)
			defer plain.Close()

			value, ack := buffer(b, cache, random(benchSize, 1)), make([]byte, 1)
			cachePut := func() error { return cache.Put(b.Context(), "k", value) }
			cacheGet := func() error {
				_, err := cache.Get(b.Context(), "k", value)
				return err
			}
			plainPut := func() error { return exchange(plain, net.Buffers{{byte(opPut)}, value.Bytes()}, ack) }
			plainGet := func() error { return exchange(plain, net.Buffers{{byte(opGet)}}, value.Bytes()) }
			require.NoError(b, errors.Join(cachePut(), plainPut()))
			for _, get := range []func() error{cacheGet, plainGet} {
				clear(value.Bytes())
				require.NoError(b, get())
				require.True(b, bytes.Equal(random(benchSize, 1), value.Bytes()))
			}
			b.Run("put", func(b *testing.B) { compare(b, cachePut, plainPut) })
			b.Run("get", func(b *testing.B) { compare(b, cacheGet, plainGet) })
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
		return calls * benchSize / 1e6 / time.Since(start).Seconds()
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

func startServer(b *testing.B, role string, flags ...string) string {
	server, addr, err := child.StartServer(inRole(role, append(flags, "-addr", "127.0.0.1:0")...))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, server.Stop()) })
	return addr
}

func exchange(c net.Conn, request net.Buffers, reply []byte) error {
	if _, err := request.WriteTo(c); err != nil {
		return err
	}
	_, err := io.ReadFull(c, reply)
	return err
}

// servePlain serves one connection. A request is its op in one byte, and the reply to a put is
// one byte. Like the cache, it keeps the old value until the new one is whole.
func servePlain(o options) error {
	ln, err := net.Listen("tcp", o.addr)
	if err != nil {
		return err
	}
	child.Announce(os.Stdout, ln.Addr())
	c, err := ln.Accept()
	if err != nil {
		return err
	}
	value, spare, request := make([]byte, benchSize), make([]byte, benchSize), make([]byte, 1)
	for _, err = c.Read(request); err == nil; _, err = c.Read(request) {
		answer := value
		if op(request[0]) == opPut {
			if _, err := io.ReadFull(c, spare); err != nil {
				return err
			}
			value, spare, answer = spare, value, request
		}
		if _, err := c.Write(answer); err != nil {
			return err
		}
	}
	return nil // The client has gone.
}
