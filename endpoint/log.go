package endpoint

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// How many records may wait for the handler. Those of debug level leave room for warnings.
const (
	maxRecords      = 4096
	maxDebugRecords = 3072
)

// stateLog passes records to the user's handler on a goroutine of its own, because
// states change under locks and on the transport's goroutines. A nil stateLog is off.
type stateLog struct {
	handler   slog.Handler
	transport string
	records   chan *slog.Record
	dropped   atomic.Int64
	writer    sync.WaitGroup
}

func newStateLog(logger *slog.Logger, transport string) *stateLog {
	if logger == nil {
		return nil
	}
	l := &stateLog{handler: logger.Handler(), transport: transport, records: make(chan *slog.Record, maxRecords)}
	l.writer.Go(func() {
		for r := range l.records {
			if n := l.dropped.Swap(0); n > 0 {
				r.AddAttrs(slog.Int64("records_dropped", n))
			}
			_ = l.handler.Handle(context.Background(), *r) // as slog.Logger does
		}
	})
	return l
}

// enabled asks the handler every time, so that a new level takes effect at once.
func (l *stateLog) enabled(level slog.Level) bool {
	return l != nil && l.handler.Enabled(context.Background(), level)
}

// write drops the record rather than wait for a slow handler. The level is enabled.
func (l *stateLog) write(level slog.Level, message string, local, remote net.Addr, attrs ...slog.Attr) {
	if level == slog.LevelDebug && len(l.records) >= maxDebugRecords {
		l.dropped.Add(1)
		return
	}
	r := slog.NewRecord(time.Now(), level, message, 0)
	r.AddAttrs(slog.String("transport", l.transport))
	r.AddAttrs(attrs...)
	if local != nil {
		r.AddAttrs(slog.String("local", local.String()))
	}
	if remote != nil {
		r.AddAttrs(slog.String("remote", remote.String()))
	}
	select {
	case l.records <- &r:
	default:
		l.dropped.Add(1)
	}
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
	ep.provider.log.write(slog.LevelDebug, "endpoint state changed", ep.local, ep.peer(), attrs...)
}

// warn is for lost data, which no limit on the rate holds back. It needs ep.mu.
func (ep *Endpoint) warn(message string, attr slog.Attr) {
	if log := ep.provider.log; log.enabled(slog.LevelWarn) {
		log.write(slog.LevelWarn, message, ep.local, ep.peer(), attr)
	}
}
