package endpoint

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// stateLog passes records to the user's handler on a goroutine of its own, because
// states change under locks and on the transport's goroutines. A nil stateLog is off.
type stateLog struct {
	handler slog.Handler
	records chan *slog.Record
	dropped atomic.Int64
	writer  sync.WaitGroup
}

func newStateLog(logger *slog.Logger) *stateLog {
	if logger == nil {
		return nil
	}
	l := &stateLog{handler: logger.Handler(), records: make(chan *slog.Record, 4096)}
	l.writer.Go(func() {
		for r := range l.records {
			if r.Level > slog.LevelDebug && !l.handler.Enabled(context.Background(), r.Level) {
				continue
			}
			if n := l.dropped.Swap(0); n > 0 {
				r.AddAttrs(slog.Int64("records_dropped", n))
			}
			_ = l.handler.Handle(context.Background(), *r) // as slog.Logger does
		}
	})
	return l
}

// enabled calls the handler, so it is for the user's own goroutines.
func (l *stateLog) enabled() bool {
	return l != nil && l.handler.Enabled(context.Background(), slog.LevelDebug)
}

// close writes the remaining records. The transport has been closed.
func (l *stateLog) close() {
	if l != nil {
		close(l.records)
		l.writer.Wait()
	}
}

// logChange needs ep.mu.
func (ep *Endpoint) logChange(from State) {
	attrs := []slog.Attr{slog.String("from", from.String()), slog.String("to", ep.state.String())}
	if ep.state == Disconnected && ep.cause != nil {
		attrs = append(attrs, slog.String("cause", ep.cause.Error()))
	}
	ep.log(slog.LevelDebug, "endpoint state changed", attrs...)
}

// warn needs ep.mu.
func (ep *Endpoint) warn(message string, attr slog.Attr) {
	if ep.provider.log != nil {
		ep.log(slog.LevelWarn, message, attr)
	}
}

// log drops the record rather than wait for a slow handler.
func (ep *Endpoint) log(level slog.Level, message string, attrs ...slog.Attr) {
	r := slog.NewRecord(time.Now(), level, message, 0)
	r.AddAttrs(slog.String("transport", ep.provider.limits.Network))
	r.AddAttrs(attrs...)
	if ep.remote != nil {
		r.AddAttrs(slog.String("local", ep.local.String()), slog.String("remote", ep.remote.String()))
	} else if ep.target != "" {
		r.AddAttrs(slog.String("remote", ep.target))
	}
	select {
	case ep.provider.log.records <- &r:
	default:
		ep.provider.log.dropped.Add(1)
	}
}
