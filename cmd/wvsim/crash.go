package main

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cmd/wvsim/internal/crash"
)

func newCrash() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "crash",
		Short: "Race Free against Connect and Accept, with and without the flush",
		Long: `Race Free against Connect and Accept on sim, which traps the use of a destroyed id.

  no-flush  async, and Free destroys the id without waiting for its work: the fault
  sync      the caller does the work: the fallback
  flush     async, and Free flushes the endpoint's work first: the fix

It fails if sync or flush uses a destroyed id, or if no-flush uses none.`,
		Args: noArgs,
	}
	trials := 100_000
	var out report[crashRow]
	addChoice(cmd, new(string), "transport", "the transport", simTransport)
	addFlag(cmd, &trials, "trials,n", upTo(maxCount), "trials in each mode")
	out.addTo(cmd, "mode", "trials", "freed in handshake", "leaked", "use after destroy")
	out.note("On sim, with a modelled device delay of %v. Only no-flush should use a destroyed id.", crash.Delay)
	cmd.RunE = action(func(cmd *cobra.Command) (err error) {
		for _, mode := range []crash.Mode{crash.NoFlush, crash.Sync, crash.Flush} {
			if cmd.Context().Err() != nil {
				break
			}
			withProgress(cmd.ErrOrStderr(), string(mode), int64(trials), func(done *atomic.Int64) {
				result, failed := crash.Run(cmd.Context(), mode, int64(trials), done)
				out.rows = append(out.rows, crashRow(result))
				if failed != nil {
					err = errors.Join(err, fmt.Errorf("%s: %w", mode, failed))
				}
			})
		}
		return errors.Join(err, out.print(cmd))
	})
	return cmd
}

type crashRow crash.Result

func (r crashRow) line() string {
	return fmt.Sprintf("%s\t%d\t%d\t%d\t%d", r.Mode, r.Trials, r.FreeWon, r.Leaked, r.UseAfterDestroy)
}
