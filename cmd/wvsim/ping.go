package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/cmd/wvsim/rping"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/child"
	"github.com/wv/wv/internal/meter"
)

const (
	defaultRounds = 10
	defaultSize   = 64
)

type pingCommand struct {
	transport
	serverFlags
	rounds, size int
}

func newPing() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ping",
		Short: "Exchange data with wvsim serve, another wvsim ping, or rping",
		Long: `Speak the protocol of rdma-core's rping. In each round the server reads the client's
memory and writes the data back, and both sides check it.

The server takes one client and exits when it leaves. Either side fails if it has done
fewer rounds than -n, or if the peer takes more than 10 seconds over a round.`,
		Example: `  wvsim ping --listen 127.0.0.1:7174
  wvsim ping --connect 127.0.0.1:7174 -n 1000 --size 65535`,
		Args: noArgs,
	}
	p := new(pingCommand)
	addTransport(cmd, &p.transport)
	addFlag(cmd, &p.rounds, "rounds,n", upTo(maxCount), fmt.Sprintf("rounds to run (default %d); for a server, the fewest to expect (default 1)", defaultRounds))
	addFlag(cmd, &p.size, "size", upTo(rping.MaxSize), fmt.Sprintf("bytes in a round (default %d); for a server, the most to allow (default %d)", defaultSize, rping.MaxSize))
	addFlag(cmd, &p.listen, "listen", localAddress, "be the server, at this address")
	addFlag(cmd, &p.connect, "connect", remoteAddress, "be the client of this address")
	cmd.PreRunE, cmd.RunE = p.check, action(p.run)
	return cmd
}

func (p *pingCommand) check(*cobra.Command, []string) error {
	if (p.listen == "") == (p.connect == "") {
		return errors.New("give either --listen or --connect")
	}
	return nil
}

func (p *pingCommand) run(cmd *cobra.Command) error {
	role := p.client
	if p.listen != "" {
		role = p.server
	}
	_, err := harness.WithProvider(p.realDriver(), endpoint.Config{}, func(provider *endpoint.Provider) error { return role(cmd, provider) })
	if err != nil && cmd.Context().Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

func (p *pingCommand) client(cmd *cobra.Command, provider *endpoint.Provider) error {
	rounds, size, begin := cmp.Or(p.rounds, defaultRounds), cmp.Or(p.size, defaultSize), time.Now()
	done, path, err := rping.PingWithPath(cmd.Context(), provider, p.connect, rounds, size)
	cmd.Printf("%d of %d rounds of %d bytes came back intact in %v\n", done, rounds, size, meter.Micros(time.Since(begin)))
	if path.Name != "" {
		cmd.Println(path)
	}
	return err
}

func (p *pingCommand) server(cmd *cobra.Command, provider *endpoint.Provider) error {
	announce := func(addr net.Addr) { child.Announce(cmd.OutOrStdout(), addr) }
	served, err := rping.ServeOne(cmd.Context(), provider, p.listen, cmp.Or(p.size, rping.MaxSize), announce)
	cmd.Printf("served %d rounds\n", served)
	if least := cmp.Or(p.rounds, 1); err == nil && served < least {
		return fmt.Errorf("the client left after %d rounds, want at least %d", served, least)
	}
	return err
}
