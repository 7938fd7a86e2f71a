package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

func isTerminal(w io.Writer) bool {
	if checked, ok := w.(*checkedWriter); ok {
		w = checked.to
	}
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// withProgress runs work, which counts up to total. If w is a terminal, it shows a
// bar there meanwhile. The bar polls, so that it costs the work nothing.
func withProgress(w io.Writer, label string, total int64, work func(done *atomic.Int64)) {
	var done atomic.Int64
	if !isTerminal(w) {
		work(&done)
		return
	}
	bar := progressbar.NewOptions64(total, progressbar.OptionSetWriter(w), progressbar.OptionSetDescription(label),
		progressbar.OptionSetWidth(24), progressbar.OptionShowCount(), progressbar.OptionClearOnFinish())
	finished := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); ; {
			select {
			case <-tick:
				_ = bar.Set64(done.Load())
			case <-finished:
				_ = bar.Finish()
				return
			}
		}
	})
	work(&done)
	close(finished)
	drawing.Wait()
}

// report is a command's results: an array in JSON, or else a table with notes below.
type report[Row interface{ cells() []string }] struct {
	header []string
	rows   []Row
	notes  []string
}

func (r *report[Row]) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *report[Row]) print(cmd *cobra.Command, asJSON bool) error {
	if asJSON {
		enc := json.NewEncoder(cmd.OutOrStdout())
		enc.SetIndent("", "  ")
		return enc.Encode(append([]Row{}, r.rows...))
	}
	if len(r.rows) == 0 {
		return nil
	}
	if cmd.Context().Err() != nil {
		r.note("Interrupted: this is what had been measured.")
	}
	lines := []string{strings.Join(r.header, "\t")}
	for _, row := range r.rows {
		lines = append(lines, strings.Join(row.cells(), "\t"))
	}
	if len(r.notes) > 0 {
		lines = append(append(lines, ""), r.notes...)
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	if _, err := fmt.Fprintln(table, strings.Join(lines, "\n")); err != nil {
		return err
	}
	return table.Flush()
}

// announce returns the function that tells the user, or a script, where cmd listens.
func announce(cmd *cobra.Command) func(net.Addr) {
	return func(addr net.Addr) { cmd.Printf("listening on %v\n", addr) }
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// brief gives a time in microseconds to three digits.
func brief(us float64) string {
	d, unit := time.Duration(us*float64(time.Microsecond)), time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}
