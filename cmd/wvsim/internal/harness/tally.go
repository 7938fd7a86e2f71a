package harness

import (
	"errors"
	"fmt"
	"io"
	"sync"
)

// Failures counts errors from any goroutine, and keeps the first few. The zero value has none.
type Failures struct {
	// Log, if set, gets each failure that is kept at once, for a process that may be killed.
	Log io.Writer

	mu    sync.Mutex
	count int64
	kept  []error
}

// Failf adds a failure, whose arguments are those of [fmt.Errorf].
func (f *Failures) Failf(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.count++
	if len(f.kept) == 10 {
		return
	}
	err := fmt.Errorf(format, args...)
	f.kept = append(f.kept, err)
	if f.Log != nil {
		_, _ = fmt.Fprintln(f.Log, err)
	}
}

// Check reports whether err is nil, and adds it if not.
func (f *Failures) Check(err error) bool {
	if err != nil {
		f.Failf("%w", err)
	}
	return err == nil
}

// First returns the number of failures, and the first of them.
func (f *Failures) First() (count int64, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.count, errors.Join(f.kept[:min(f.count, 1)]...)
}

// Err joins the failures that were kept.
func (f *Failures) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return errors.Join(f.kept...)
}
