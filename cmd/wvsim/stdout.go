package main

import (
	"io"
	"sync"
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
