package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cmd/wvsim/rping"
	"github.com/wv/wv/endpoint"
)

const (
	defaultRounds = 10
	defaultSize   = 64
)

type pingFlags struct {
	transport       *transportFlag
	rounds, size    *number
	listen, connect *address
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
	f := &pingFlags{
		transport: addTransport(cmd),
		rounds:    addNumber(cmd, "rounds", "n", 0, maxCount, fmt.Sprintf("rounds to run (default %d); for a server, the fewest to expect (default 1)", defaultRounds)),
		size:      addNumber(cmd, "size", "", 0, rping.MaxSize, fmt.Sprintf("bytes in a round (default %d); for a server, the most to allow (default %d)", defaultSize, rping.MaxSize)),
		listen:    addListen(cmd, "", "be the server, at this address"),
		connect:   addConnect(cmd, "be the client of this address"),
	}
	cmd.PreRunE, cmd.RunE = f.check, action(f.run)
	return cmd
}

func (f *pingFlags) check(*cobra.Command, []string) error {
	if (f.listen.value == "") == (f.connect.value == "") {
		return errors.New("give either --listen or --connect")
	}
	return nil
}

func (f *pingFlags) run(cmd *cobra.Command) error {
	p, err := endpoint.Open(f.transport.chosen().driver(), endpoint.Config{})
	if err != nil {
		return err
	}
	role := f.client
	if f.listen.value != "" {
		role = f.server
	}
	if err = role(cmd, p); err != nil && cmd.Context().Err() != nil {
		err = errors.New("interrupted")
	}
	return errors.Join(err, p.Close())
}

func (f *pingFlags) client(cmd *cobra.Command, p *endpoint.Provider) error {
	rounds, size, begin := cmp.Or(f.rounds.value, defaultRounds), cmp.Or(f.size.value, defaultSize), time.Now()
	done, err := rping.Ping(cmd.Context(), p, f.connect.value, rounds, size)
	cmd.Printf("%d of %d rounds of %d bytes came back intact in %s\n", done, rounds, size, brief(micros(time.Since(begin))))
	return err
}

func (f *pingFlags) server(cmd *cobra.Command, p *endpoint.Provider) error {
	served, err := rping.ServeOne(cmd.Context(), p, f.listen.value, cmp.Or(f.size.value, rping.MaxSize), announce(cmd))
	cmd.Printf("served %d rounds\n", served)
	if least := cmp.Or(f.rounds.value, 1); err == nil && served < least {
		return fmt.Errorf("the client left after %d rounds, want at least %d", served, least)
	}
	return err
}
