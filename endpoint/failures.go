package endpoint

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/cmerr"
)

// Failures has a count for each cause.
type Failures struct {
	Refused       int64 // cm.ErrRefused
	Rejected      int64 // *cm.RejectError
	TimedOut      int64 // ConnectTimeout, the deadline of a Wait, or a client that sent no request
	Cancelled     int64 // either side gave up a handshake or transfer, or a pool was closed
	Unreachable   int64 // cm.ErrUnreachable
	Access        int64 // cm.ErrAccess
	Protocol      int64 // cm.ErrProtocol, cm.ErrNoReceive or cm.ErrTooLong
	DeviceRemoved int64 // cm.ErrDeviceRemoved
	BadMemory     int64 // cm.ErrBadMemory
	Limit         int64 // cm.ErrLimit
	TLS           int64 // cm.ErrTLS
	Other         int64 // such as a reset, or a crashed peer
}

// failureCause is one field of Failures.
type failureCause struct {
	name    string
	count   func(*Failures) *int64
	matches func(error) bool
}

// failureCauses is in order: the first that matches an error is its cause.
var failureCauses = [...]failureCause{
	{"tls", func(f *Failures) *int64 { return &f.TLS }, isAny(cm.ErrTLS)},
	{"refused", func(f *Failures) *int64 { return &f.Refused }, isAny(cm.ErrRefused)},
	{"rejected", func(f *Failures) *int64 { return &f.Rejected }, isReject},
	{"timed_out", func(f *Failures) *int64 { return &f.TimedOut }, isAny(context.DeadlineExceeded)},
	{"cancelled", func(f *Failures) *int64 { return &f.Cancelled }, isCancelled},
	{"unreachable", func(f *Failures) *int64 { return &f.Unreachable }, isAny(cm.ErrUnreachable)},
	{"access", func(f *Failures) *int64 { return &f.Access }, isAny(cm.ErrAccess)},
	{"protocol", func(f *Failures) *int64 { return &f.Protocol }, isAny(cm.ErrProtocol, cm.ErrNoReceive, cm.ErrTooLong)},
	{"device_removed", func(f *Failures) *int64 { return &f.DeviceRemoved }, isAny(cm.ErrDeviceRemoved)},
	{"bad_memory", func(f *Failures) *int64 { return &f.BadMemory }, isAny(cm.ErrBadMemory)},
	{"limit", func(f *Failures) *int64 { return &f.Limit }, isAny(cm.ErrLimit)},
	{"other", func(f *Failures) *int64 { return &f.Other }, func(error) bool { return true }},
}

func isReject(err error) bool {
	_, rejected := errors.AsType[*cm.RejectError](err)
	return rejected
}

func isCancelled(err error) bool {
	return cmerr.IsGivenUp(err) || isAny(context.Canceled, errCancelled, net.ErrClosed, errPoolClosed)(err)
}

func isAny(targets ...error) func(error) bool {
	return func(err error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
}

// ByCause returns the counts by their names, such as "timed_out".
func (f Failures) ByCause() map[string]int64 {
	counts := make(map[string]int64)
	for _, c := range failureCauses {
		counts[c.name] = *c.count(&f)
	}
	return counts
}

// Failure is a handshake that failed, or a connection that broke.
type Failure struct {
	Time time.Time
	// ID is that of [ConnStats], or 0 for a client that never had an endpoint.
	ID uint64
	// Local and Remote are nil if there was none.
	Local, Remote net.Addr
	// Cause is its name in [Failures.ByCause].
	Cause string
	Err   error
}

// Each cause has these bounds to itself, so that a flood of one hides no other.
const (
	recentFailures = 8
	warnings       = 10 // in each warningPeriod
	warningPeriod  = 10 * time.Second
)

// history is the recent past of one cause. It is guarded by totals.mu.
type history struct {
	recent     [recentFailures]Failure // a ring
	period     time.Time               // when it began
	warned     int                     // in that period
	suppressed int64                   // since the last warning
}

// mayWarn applies the limit on the rate. If it allows a warning, it returns how many it has not
// allowed since the last.
func (h *history) mayWarn(now time.Time) (suppressed int64, ok bool) {
	if now.Sub(h.period) >= warningPeriod {
		h.period, h.warned = now, 0
	}
	if h.warned == warnings {
		h.suppressed++
		return 0, false
	}
	h.warned++
	suppressed, h.suppressed = h.suppressed, 0
	return suppressed, true
}

// RecentFailures returns the last 8 failures of each cause, newest first. Their endpoints may
// be long gone.
func (p *Provider) RecentFailures() (failures []Failure) {
	p.totals.mu.Lock()
	for i := range p.totals.histories {
		failures = append(failures, p.totals.histories[i].recent[:]...)
	}
	p.totals.mu.Unlock()
	failures = slices.DeleteFunc(failures, func(f Failure) bool { return f.Cause == "" })
	slices.SortFunc(failures, func(a, b Failure) int { return b.Time.Compare(a.Time) })
	return failures
}

// fail counts a failure and keeps it. It also logs it, unless an application has only given up.
func (p *Provider) fail(message string, who identity, err error) {
	t := &p.totals
	i := slices.IndexFunc(failureCauses[:], func(c failureCause) bool { return c.matches(err) })
	cause, count, h := failureCauses[i].name, failureCauses[i].count(&t.Failures), &t.histories[i]
	now, noReceive, warn := time.Now(), errors.Is(err, cm.ErrNoReceive), !cmerr.IsGivenUp(err)

	t.mu.Lock()
	h.recent[*count%recentFailures] = Failure{Time: now, ID: who.id, Local: who.local, Remote: who.remote, Cause: cause, Err: err}
	*count++
	if noReceive {
		t.NoReceive++
	}
	var suppressed int64
	if warn {
		suppressed, warn = h.mayWarn(now)
	}
	t.mu.Unlock()

	if warn && p.log != nil {
		attrs := []slog.Attr{slog.String("kind", cause), slog.String("cause", err.Error())}
		if suppressed > 0 {
			attrs = append(attrs, slog.Int64("suppressed", suppressed))
		}
		p.log.write(slog.LevelWarn, message, who, attrs...)
	}
}

// countFailure accounts for an end that is not in order. The first report counts, since a caller may
// free the endpoint on seeing a transfer fail, before the transport has sent its event. It
// needs ep.mu.
func (ep *Endpoint) countFailure(err error) {
	if ep.end.counted {
		return
	}
	ep.end.counted = true
	message := "connection broke"
	if !ep.established {
		message = "handshake failed"
	}
	ep.provider.fail(message, ep.identity(), err)
}

// Dropped implements [cm.ListenSink].
func (l *listenSink) Dropped(remote net.Addr, cause error) {
	l.mu.Lock()
	local := l.addr
	l.mu.Unlock()
	l.provider.fail("client turned away", identity{local: local, remote: remote}, cause)
}
