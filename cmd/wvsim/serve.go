package main

import (
	"errors"
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/tools/load"
	"github.com/wv/wv/internal/tools/perf"
)

// childFlag is the hidden flag with which perf starts its server.
const childFlag = "child"

func newServe() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Accept connections and echo their messages",
		Long: fmt.Sprintf(`Accept each connection with its own private data, and echo its messages, until
interrupted. The first line of output is "listening on ADDR". With --metrics, the
second is "metrics at URL".

A message may have %d bytes; a longer one ends its connection. On a transport that
holds no early messages, a client may leave %d unanswered. Up to %d clients are
served at once. It also answers the --connect of bench, perf and ping.`, load.MaxEcho, load.EchoWindow, load.MaxClients),
		Example: "  wvsim serve --listen 127.0.0.1:7471",
		Args:    noArgs,
	}
	transport := addTransport(cmd)
	mode := addChoice(cmd, "mode", "where the work of Accept runs", "async", "sync")
	workers := addWorkers(cmd)
	listen := addListen(cmd, "", "address to listen on (default: a free port on loopback, or on the RDMA device)")
	var metrics address
	cmd.Flags().Var(&metrics, "metrics", "serve Prometheus metrics, and a page of the endpoints, over HTTP at this address")
	child := cmd.Flags().Bool(childFlag, false, "also stop when standard input is closed")
	cmd.Flags().Lookup(childFlag).Hidden = true
	cmd.RunE = action(profiled(func(cmd *cobra.Command) (err error) {
		if *child {
			cmd.SetContext(perf.UntilOrphaned(cmd.Context()))
		}
		s := transport.chosen()
		p, err := endpoint.Open(s.driver(), endpoint.Config{Sync: mode.value == "sync", Workers: workers.value, MaxEndpoints: load.MaxClients})
		if err != nil {
			return err
		}
		defer func() {
			err = errors.Join(err, load.CloseServer(p))
			if n := p.Stats().Undelivered; n > 0 {
				cmd.Printf("%d clients went without all their echoes\n", n)
			}
		}()
		listening := announce(cmd)
		if metrics.value != "" {
			url, stop, failed := serveMetrics(p, metrics.value)
			if failed != nil {
				return failed
			}
			defer func() { err = errors.Join(err, stop()) }()
			listening = func(addr net.Addr) {
				announce(cmd)(addr)
				cmd.Println("metrics at", url)
			}
		}
		served, err := load.ServeOn(cmd.Context(), p, s.listenAt(listen.value), listening)
		if err == nil || served.Connections > 0 {
			cmd.Printf("served %d connections and echoed %d messages\n", served.Connections, served.Messages)
		}
		return err
	}))
	return cmd
}
