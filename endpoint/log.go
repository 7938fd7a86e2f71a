package endpoint

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
)

// How many records may wait for the handler. Those of debug level leave room for warnings.
const (
	maxRecords      = 4096
	maxDebugRecords = 3072
)

// Whether the handler wants a debug record is known only after it has been made. So once it has
// declined maxUnwanted records, none is made for debugPause. A busy provider then spends little on
// them, and a new level is late by that pause at most.
const (
	maxUnwanted = 256
	debugPause  = 20 * time.Millisecond
)

// logQueue passes records to the user's handler on a goroutine of its own, because states change
// under locks and on the transport's goroutines. Only that goroutine asks the handler which levels
// are enabled, since that is the user's code too. A nil logQueue is off.
type logQueue struct {
	handler   slog.Handler
	transport string
	records   chan *slog.Record
	dropped   atomic.Int64
	writer    sync.WaitGroup

	epoch       time.Time
	pausedUntil atomic.Int64 // nanoseconds from epoch
	debug       atomic.Bool  // the last debug record was wanted
}

func newLogQueue(logger *slog.Logger, transport string) *logQueue {
	if logger == nil {
		return nil
	}
	l := &logQueue{handler: logger.Handler(), transport: transport, records: make(chan *slog.Record, maxRecords), epoch: time.Now()}
	l.writer.Go(l.pass)
	return l
}

func (l *logQueue) pass() {
	ctx, unwanted := context.Background(), 0
	for r := range l.records {
		wanted := l.handler.Enabled(ctx, r.Level)
		if r.Level == slog.LevelDebug {
			l.debug.Store(wanted)
		}
		switch {
		case wanted:
			if n := l.dropped.Swap(0); n > 0 {
				r.AddAttrs(slog.Int64("records_dropped", n))
			}
			_ = l.handler.Handle(ctx, *r) // as slog.Logger does
		case unwanted < maxUnwanted:
			unwanted++
		default:
			unwanted = 0
			l.pausedUntil.Store(int64(time.Since(l.epoch) + debugPause))
		}
	}
}

// mayDebug reports whether a debug record is worth making, and there is room for it.
func (l *logQueue) mayDebug() bool {
	switch {
	case l == nil:
		return false
	case len(l.records) < maxDebugRecords:
		return l.debug.Load() || int64(time.Since(l.epoch)) >= l.pausedUntil.Load()
	case l.debug.Load():
		l.dropped.Add(1)
	}
	return false
}

// identity is the connection that a record or failure is about. Any part may be missing.
type identity struct {
	id            uint64
	local, remote net.Addr
}

// identity needs ep.mu.
func (ep *Endpoint) identity() identity { return identity{ep.serial, ep.peer.local, ep.peer.name()} }

// write drops the record rather than wait for a slow handler.
func (l *logQueue) write(level slog.Level, message string, who identity, attrs ...slog.Attr) {
	r := slog.NewRecord(time.Now(), level, message, 0)
	r.AddAttrs(slog.String("transport", l.transport))
	r.AddAttrs(attrs...)
	if who.local != nil {
		r.AddAttrs(slog.String("local", who.local.String()))
	}
	if who.remote != nil {
		r.AddAttrs(slog.String("remote", who.remote.String()))
	}
	if who.id != 0 {
		r.AddAttrs(slog.Uint64("endpoint", who.id))
	}
	select {
	case l.records <- &r:
	default:
		l.dropped.Add(1)
	}
}

// close writes the remaining records. The transport has been closed.
func (l *logQueue) close() {
	if l != nil {
		close(l.records)
		l.writer.Wait()
	}
}

// logChange needs ep.mu.
func (ep *Endpoint) logChange(from State) {
	attrs := []slog.Attr{slog.String("from", from.String()), slog.String("to", ep.state.String())}
	if ep.state == Disconnected && ep.end.cause != nil {
		attrs = append(attrs, slog.String("cause", ep.end.cause.Error()))
	}
	ep.provider.log.write(slog.LevelDebug, "endpoint state changed", ep.identity(), attrs...)
}

// warn is for lost data, which no limit on the rate holds back. It needs ep.mu.
func (ep *Endpoint) warn(message string, attr slog.Attr) {
	if log := ep.provider.log; log != nil {
		log.write(slog.LevelWarn, message, ep.identity(), attr)
	}
}

// pathChanged does nothing if l is nil.
func (l *logQueue) pathChanged(c cm.PathChange) {
	if l == nil {
		return
	}
	level, message := slog.LevelInfo, "link changed its wire"
	if c.Down {
		level, message = slog.LevelWarn, "link stepped down to a slower path"
	}
	attrs := []slog.Attr{slog.String("from", c.From), slog.String("to", c.To)}
	if c.Cause != nil {
		attrs = append(attrs, slog.String("cause", c.Cause.Error()))
	}
	l.write(level, message, identity{local: c.Local, remote: c.Remote}, attrs...)
}
