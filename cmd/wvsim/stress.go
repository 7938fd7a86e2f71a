package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/tools/stress"
)

func newStress() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stress",
		Short: "Run random operations and faults, and check the promises",
		Long: `Connect, accept, reject, send, receive, write, read and flush at random, in both modes, while
calls of Cancel, Disconnect, Free, Close and Shutdown come at the wrong moment. On sim,
calls and events are also held, failed, dropped and repeated, and devices vanish. On the
other transports, some rounds have a peer process that is slow, stopped or killed.

It fails if a request does not complete exactly once, callbacks overlap, data is wrong,
a buffer is touched after completion, a completed Send is lost with no report, a nil
end hides a missing message or a crash, an undisturbed connection fails or reports a
loss, anything leaks or hangs, or sim sees its contract broken.

The seed is printed first, on standard error with --json. It fixes what is attempted,
but not the interleaving, so a failure may take several runs to come back.`,
		Args: noArgs,
	}
	transport := addTransportOrSim(cmd)
	seed := cmd.Flags().Uint64("seed", 0, "the seed, a whole number (default: a random one)")
	length := addDuration(cmd, "duration", duration{10 * time.Second, time.Millisecond, 1000 * time.Hour}, "how long to run")
	listen := addListen(cmd, "", "its own server's address (default: a free port on loopback or the device)")
	asJSON := cmd.Flags().Bool("json", false, "print one JSON array")
	cmd.RunE = action(func(cmd *cobra.Command) error {
		if !cmd.Flags().Changed("seed") {
			*seed = uint64(rand.Uint32())
		}
		first := cmd.OutOrStdout()
		if *asJSON {
			first = cmd.ErrOrStderr()
		}
		_, _ = fmt.Fprintln(first, "seed", *seed)

		t := transport.chosen()
		s := stress.Stress{Driver: t.driver, Listen: t.listenAt(listen.value), Seed: *seed}
		if !t.simulated() {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			s.Peer = []string{self, peerCommand, transport.arg()}
		}
		row, err := runStress(cmd, t.name(), s, length.value)
		out := &report[stressRow]{
			header: []string{"transport", "seconds", "rounds", "connections", "requests", "transfers", "bytes", "disruptions", "faults", "peers", "stops", "kills", "losses"},
			rows:   []stressRow{row},
		}
		if err == nil {
			out.note("No promise was broken.")
		}
		return errors.Join(err, out.print(cmd, *asJSON))
	})
	return cmd
}

const peerCommand = "stress-peer"

// newStressPeer is the second process of stress, which starts it and is its only user.
func newStressPeer() *cobra.Command {
	cmd := &cobra.Command{Use: peerCommand, Hidden: true, Args: noArgs}
	transport := addTransport(cmd)
	cmd.RunE = action(func(*cobra.Command) error {
		return stress.RunPeer(transport.chosen().driver())
	})
	return cmd
}

func runStress(cmd *cobra.Command, transport string, s stress.Stress, length time.Duration) (_ stressRow, err error) {
	ctx, cancel := context.WithTimeout(cmd.Context(), length)
	defer cancel()
	var c stress.Counts
	begin := time.Now()
	withProgress(cmd.ErrOrStderr(), "seconds", max(int64(length.Seconds()), 1), func(done *atomic.Int64) {
		driver := s.Driver
		s.Driver = func() cm.Driver { // once in each round
			done.Store(int64(time.Since(begin).Seconds()))
			return driver()
		}
		err = s.Run(ctx, &c)
	})
	return stressRow{
		Transport: transport, Seed: s.Seed, Seconds: time.Since(begin).Seconds(), Rounds: c.Rounds.Load(),
		Connections: c.Connections.Load(), Requests: c.Requests.Load(), Transfers: c.Transfers.Load(), Bytes: c.Bytes.Load(),
		Disruptions: c.Disruptions.Load(), Faults: c.Faults.Load(), Peers: c.Peers.Load(), Stops: c.Stops.Load(),
		Kills: c.Kills.Load(), Losses: c.Losses.Load(), Failed: err != nil, Interrupted: cmd.Context().Err() != nil,
	}, err
}

type stressRow struct {
	Transport   string  `json:"transport"`
	Seed        uint64  `json:"seed"`
	Seconds     float64 `json:"seconds"`
	Rounds      int64   `json:"rounds"`
	Connections int64   `json:"connections"`
	Requests    int64   `json:"requests"`
	Transfers   int64   `json:"transfers"`
	Bytes       int64   `json:"bytes"`
	Disruptions int64   `json:"disruptions"`
	Faults      int64   `json:"faults"`
	Peers       int64   `json:"peers"`
	Stops       int64   `json:"stops"`
	Kills       int64   `json:"kills"`
	Losses      int64   `json:"losses"`
	Failed      bool    `json:"failed"`
	Interrupted bool    `json:"interrupted,omitzero"`
}

func (r stressRow) cells() []string {
	cells := []string{r.Transport, fmt.Sprintf("%.1f", r.Seconds)}
	for _, n := range [...]int64{r.Rounds, r.Connections, r.Requests, r.Transfers, r.Bytes, r.Disruptions, r.Faults, r.Peers, r.Stops, r.Kills, r.Losses} {
		cells = append(cells, strconv.FormatInt(n, 10))
	}
	return cells
}
