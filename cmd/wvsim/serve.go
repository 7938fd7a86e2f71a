package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cmd/wvsim/internal/serve"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/child"
)

// childFlag is the hidden flag with which perf starts its server.
const childFlag = "child"

type serveCommand struct {
	transport
	mode, listen, metrics string
	workers               int
	isChild               bool
}

func newServe() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Accept connections and echo their messages",
		Long: fmt.Sprintf(`Accept each connection with its own private data, and echo its messages, until
interrupted. The first line of output is "listening on ADDR". With --metrics, the
second is "metrics at URL".

A message may have %d bytes; a longer one ends its connection. On a transport that
holds no early messages, a client may leave %d unanswered. Up to %d clients are
served at once. It also answers the --connect of bench, perf and ping.`, serve.MaxEcho, serve.EchoWindow, serve.MaxClients),
		Example: "  wvsim serve --listen 127.0.0.1:7471",
		Args:    noArgs,
	}
	s := new(serveCommand)
	addTransport(cmd, &s.transport)
	addChoice(cmd, &s.mode, "mode", "where the work of Accept runs", "async", "sync")
	addWorkers(cmd, &s.workers)
	addFlag(cmd, &s.listen, "listen", localAddress, "address to listen on"+defaultListen)
	addFlag(cmd, &s.metrics, "metrics", localAddress, "serve Prometheus metrics, and a page of the endpoints, over HTTP at this address")
	cmd.Flags().BoolVar(&s.isChild, childFlag, false, "also stop when standard input is closed")
	cmd.Flags().Lookup(childFlag).Hidden = true
	cmd.RunE = action(profiled(s.run))
	return cmd
}

func (s *serveCommand) run(cmd *cobra.Command) error {
	ctx := cmd.Context()
	if s.isChild {
		ctx, _ = child.Orders(ctx)
	}
	server, err := serve.Start(s.realDriver(), endpoint.Config{Sync: s.mode == "sync", Workers: s.workers}, s.listenAt(s.listen))
	if err != nil {
		return err
	}
	url, stopMetrics, err := serveMetrics(server.Provider, s.metrics)
	if err != nil {
		return errors.Join(err, server.Close())
	}
	child.Announce(cmd.OutOrStdout(), server.Listener.Addr())
	if url != "" {
		cmd.Println("metrics at", url)
	}
	select {
	case <-ctx.Done():
	case <-server.Done:
	}
	err = errors.Join(stopMetrics(), server.Close())
	cmd.Printf("served %d connections and echoed %d messages\n", server.Connections.Load(), server.Messages.Load())
	if n := server.Provider.Stats().Undelivered; n > 0 {
		cmd.Printf("%d clients went without all their echoes\n", n)
	}
	return err
}
