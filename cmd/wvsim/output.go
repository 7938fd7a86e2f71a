package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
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

// checkedWriter is standard output. It keeps its first error and stops the command, so that no
// caller need check a write.
type checkedWriter struct {
	to   io.Writer
	stop func()

	mu  sync.Mutex
	err error
}

// Write never fails, and drops whatever follows a failure.
func (w *checkedWriter) Write(b []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		_, w.err = w.to.Write(b)
	}
	if w.err != nil {
		w.stop()
	}
	return len(b), nil
}

func (w *checkedWriter) failure() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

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

// row is one result of a command. Its line has a table's cells, separated by tabs.
type row interface{ line() string }

// report is a command's results: an array in JSON, or else a table with notes below.
type report[Row row] struct {
	json   bool
	header string
	rows   []Row
	notes  []string
}

// addTo adds the flag --json, and sets the table's header.
func (r *report[Row]) addTo(cmd *cobra.Command, columns ...string) {
	r.header = strings.Join(columns, "\t")
	cmd.Flags().BoolVar(&r.json, "json", false, "print one JSON array")
}

func (r *report[Row]) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

const interruptedNote = "Interrupted: this is what had been measured."

func (r *report[Row]) print(cmd *cobra.Command) error {
	if r.json {
		enc := json.NewEncoder(cmd.OutOrStdout())
		enc.SetIndent("", "  ")
		return enc.Encode(append([]Row{}, r.rows...))
	}
	if len(r.rows) == 0 {
		return nil
	}
	if cmd.Context().Err() != nil {
		r.note(interruptedNote)
	}
	lines := []string{r.header}
	for _, row := range r.rows {
		lines = append(lines, row.line())
	}
	if len(r.notes) > 0 {
		lines = append(append(lines, ""), r.notes...)
	}
	return printTable(cmd, lines)
}

// printTable aligns the cells of lines, which are separated by tabs.
func printTable(cmd *cobra.Command, lines []string) error {
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	_, err := fmt.Fprintln(table, strings.Join(lines, "\n"))
	return errors.Join(err, table.Flush())
}
