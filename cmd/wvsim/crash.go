package main

import (
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/wv/wv/internal/tools/load"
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
	addChoice(cmd, "transport", "the transport", simTransport)
	trials := addNumber(cmd, "trials", "n", 100_000, maxCount, "trials in each mode")
	asJSON := cmd.Flags().Bool("json", false, "print one JSON array")
	cmd.RunE = action(func(cmd *cobra.Command) (err error) {
		out := &report[crashRow]{header: []string{"mode", "trials", "freed in handshake", "leaked", "use after destroy"}}
		out.note("On sim, with a modelled device delay of %v. Only no-flush should use a destroyed id.", load.CrashDelay)
		for _, crash := range load.Crashes {
			if cmd.Context().Err() != nil {
				break
			}
			row, failed := runCrash(cmd, crash, int64(trials.value))
			out.rows, err = append(out.rows, row), errors.Join(err, failed)
		}
		return errors.Join(err, out.print(cmd, *asJSON))
	})
	return cmd
}

func runCrash(cmd *cobra.Command, crash load.Crash, trials int64) (row crashRow, err error) {
	var r load.CrashResult
	withProgress(cmd.ErrOrStderr(), crash.Name, trials, func(done *atomic.Int64) {
		r, err = crash.Run(cmd.Context(), trials, done)
	})
	if err != nil {
		err = fmt.Errorf("%s: %w", crash.Name, err)
	}
	return crashRow{
		Mode: crash.Name, Trials: r.Trials, FreeWon: r.FreeWon, Leaked: r.Leaked, UseAfterDestroy: r.UseAfterDestroy,
		Interrupted: cmd.Context().Err() != nil && r.Trials < trials,
	}, err
}

type crashRow struct {
	Mode            string `json:"mode"`
	Trials          int64  `json:"trials"`
	FreeWon         int64  `json:"freed_in_handshake"`
	Leaked          int    `json:"leaked"`
	UseAfterDestroy int    `json:"use_after_destroy"`
	Interrupted     bool   `json:"interrupted,omitzero"`
}

func (r crashRow) cells() []string {
	return []string{r.Mode, strconv.FormatInt(r.Trials, 10), strconv.FormatInt(r.FreeWon, 10), strconv.Itoa(r.Leaked), strconv.Itoa(r.UseAfterDestroy)}
}
