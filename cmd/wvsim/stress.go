package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/internal/stress"
	"github.com/wv/wv/internal/child"
)

type stressCommand struct {
	transport
	seed   uint64
	length time.Duration
	listen string
	out    report[stressRow]
}

func newStress() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stress",
		Short: "Run random operations and faults, and check the promises",
		Long: `Connect, accept, reject, send, receive, write, read and flush at random, in both modes, while
calls of Cancel, Disconnect, Free, Close and Shutdown come at the wrong moment. On sim,
calls and events are also held, failed, dropped and repeated, and devices vanish. On the
other transports, some rounds have a peer process that is slow, stopped or killed.
On auto, wires are also cut at random, which must fail no call.

It fails if a request does not complete exactly once, callbacks overlap, data is wrong,
a buffer is touched after completion, a completed Send is lost with no report, a nil
end hides a missing message or a crash, an undisturbed connection fails or reports a
loss, anything leaks or hangs, or sim sees its contract broken.

The seed is printed first, on standard error with --json. It fixes what is attempted,
but not the interleaving, so a failure may take several runs to come back.`,
		Args: noArgs,
	}
	s := &stressCommand{length: 10 * time.Second}
	addTransport(cmd, &s.transport, simTransport)
	cmd.Flags().Uint64Var(&s.seed, "seed", 0, "the seed, a whole number (default: a random one)")
	addFlag(cmd, &s.length, "duration", between(time.Millisecond, 1000*time.Hour), "how long to run")
	addFlag(cmd, &s.listen, "listen", localAddress, "its own server's address"+defaultListen)
	s.out.addTo(cmd, "transport", "seconds", "rounds", "connections", "requests", "transfers", "bytes", "disruptions", "faults", "cuts", "peers", "stops", "kills", "losses")
	cmd.RunE = action(s.run)
	return cmd
}

func (s *stressCommand) run(cmd *cobra.Command) (err error) {
	if !cmd.Flags().Changed("seed") {
		s.seed = uint64(rand.Uint32())
	}
	first := cmd.OutOrStdout()
	if s.out.json {
		first = cmd.ErrOrStderr()
	}
	_, _ = fmt.Fprintln(first, "seed", s.seed)

	run := stress.Stress{Listen: s.listenAt(s.listen), Seed: s.seed}
	if !s.isSim() {
		run.Peer = func() *exec.Cmd { return child.Self(append([]string{peerCommand}, s.args()...)...) }
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), s.length)
	defer cancel()
	counts, begin := new(stress.Counts), time.Now()
	withProgress(cmd.ErrOrStderr(), "seconds", max(int64(s.length.Seconds()), 1), func(done *atomic.Int64) {
		run.Driver = func() cm.Driver { // once in each round
			done.Store(int64(time.Since(begin).Seconds()))
			driver, _ := s.driver()
			return driver
		}
		err = run.Run(ctx, counts)
	})
	s.out.rows = []stressRow{{s.name(), s.seed, time.Since(begin).Seconds(), counts, err != nil, cmd.Context().Err() != nil}}
	if err == nil {
		s.out.note("No promise was broken.")
	}
	return errors.Join(err, s.out.print(cmd))
}

const peerCommand = "stress-peer"

// newStressPeer is the second process of stress, which starts it and is its only user.
func newStressPeer() *cobra.Command {
	cmd := &cobra.Command{Use: peerCommand, Hidden: true, Args: noArgs}
	var t transport
	addTransport(cmd, &t)
	cmd.RunE = action(func(*cobra.Command) error { return stress.RunPeer(t.realDriver()) })
	return cmd
}

type stressRow struct {
	Transport string  `json:"transport"`
	Seed      uint64  `json:"seed"`
	Seconds   float64 `json:"seconds"`
	*stress.Counts
	Failed      bool `json:"failed"`
	Interrupted bool `json:"interrupted,omitzero"`
}

func (r stressRow) line() string {
	line := fmt.Sprintf("%s\t%.1f", r.Transport, r.Seconds)
	for _, n := range []*stress.Count{&r.Rounds, &r.Connections, &r.Requests, &r.Transfers, &r.Bytes, &r.Disruptions, &r.Faults, &r.Cuts, &r.Peers, &r.Stops, &r.Kills, &r.Losses} {
		line += fmt.Sprint("\t", n.Load())
	}
	return line
}
