package stress

import (
	"errors"
	"fmt"
	"sync"
)

// findings collects the first few promises that a round has seen broken.
type findings struct {
	mu     sync.Mutex
	broken []error
}

func (f *findings) fail(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.broken) < 10 {
		f.broken = append(f.broken, fmt.Errorf(format, args...))
	}
}

// ok reports whether err is nil, and fails the round if not.
func (f *findings) ok(err error) bool {
	if err != nil {
		f.fail("%w", err)
	}
	return err == nil
}

func (f *findings) verdict() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return errors.Join(f.broken...)
}
