package stress

import (
	"context"
	"errors"
	"slices"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
)

// This file has the rule of delivery, for both kinds of round: every completed Send or Write
// has arrived or its loss was reported, and no nil end hides one that is missing.

// account is what the application at one end of a connection did and was told.
type account struct {
	Sent, Wrote      int  // its Sends and Writes that succeeded
	Flushed          int  // its Sends that came before a Flush that succeeded
	Received, Placed int  // the peer's Sends that it received, and Writes that it found in place
	Told             bool // Flush, NotifyDisconnect or a pool gave cm.ErrUndelivered
	ToldLate         bool // a pool gave it after Free, so Close may give it too
	EndedNil         bool // NotifyDisconnect succeeded
	HungUp           bool // it began to end the connection before it knew of any end
}

// noteEnd takes the end that a pool has just given.
func (a *account) noteEnd(m endpoint.Message) {
	lost, freed := errors.Is(m.Err, cm.ErrUndelivered), m.Endpoint.State() == endpoint.Freed
	a.Told, a.ToldLate = a.Told || lost && !freed, lost && freed
}

// closing is what a provider had to say once it was closed.
type closing struct {
	Told                    bool // Close or Shutdown gave cm.ErrUndelivered
	Undelivered, Unreceived int
}

// newClosing takes the result of p's Close or Shutdown, and returns the error that neither a
// loss nor a deadline explains.
func newClosing(p *endpoint.Provider, err error) (closing, error) {
	stats := p.Stats()
	c := closing{Told: errors.Is(err, cm.ErrUndelivered), Undelivered: int(stats.Undelivered), Unreceived: int(stats.Unreceived)}
	if c.Told || errors.Is(err, context.DeadlineExceeded) {
		return c, nil
	}
	return c, err
}

// flow is one direction of a connection.
type flow struct {
	name     string // the sender's
	from, to account
	// owed means that the receiver kept receiving and the sender's provider had time, so that
	// not even a report excuses a loss.
	owed bool
	// calm means that nothing disturbed either end, so that a report with no loss is a false alarm.
	calm bool
	// masked means that the transport may show this connection's failure as an orderly end.
	masked bool
}

func (f flow) missing() int { return max(f.from.Sent-f.to.Received, 0) }

func (f flow) complete() bool { return f.missing() == 0 && f.to.Placed >= f.from.Wrote }

// dropped returns how many messages were not received although the sender was told that the
// peer has them. The receiver must have held them, and must count them.
func (f flow) dropped() int {
	if f.from.EndedNil && !f.from.HungUp && !f.masked {
		return f.missing()
	}
	return max(f.from.Flushed-f.to.Received, 0)
}

// checkFlows judges all that one provider has sent to another.
func checkFlows(r *harness.Failures, flows []flow, sender, receiver closing) {
	for _, f := range flows {
		checkFlow(r, f)
	}
	checkReports(r, flows, sender)
	checkLosses(r, flows, sender, receiver)
}

func checkFlow(r *harness.Failures, f flow) {
	if f.to.EndedNil && (f.dropped() > 0 || !f.complete() && !f.to.HungUp && !f.masked) {
		r.Failf("%s: a nil end hides a missing transfer: from %+v to %+v", f.name, f.from, f.to)
	}
	if f.owed && f.missing() > 0 {
		r.Failf("%s: a lost message: %d sends completed, and %d arrived", f.name, f.from.Sent, f.to.Received)
	}
}

// checkReports compares a provider's count of losses with what it has told, and with what may
// have been lost.
func checkReports(r *harness.Failures, flows []flow, sender closing) {
	var told, late, doubtful int
	for _, f := range flows {
		if f.from.Told {
			told++
		} else if f.from.ToldLate {
			late++
		}
		if !f.calm || !f.complete() {
			doubtful++
		} else if f.from.Told || f.from.ToldLate {
			r.Failf("%s: a false alarm: all has arrived, and nothing was disturbed", f.name)
		}
	}
	switch {
	case sender.Undelivered > doubtful:
		r.Failf("a false alarm: %d connections count as undelivered, and only %d can be", sender.Undelivered, doubtful)
	case sender.Undelivered < told+late, sender.Told && sender.Undelivered == told, !sender.Told && sender.Undelivered > told+late:
		r.Failf("the reports disagree: %d connections told of a loss themselves, and the provider has %+v", told, sender)
	}
}

// checkLosses looks for a report of each loss. A provider's counts name no connection, so they
// are spent in the way that explains the most.
func checkLosses(r *harness.Failures, flows []flow, sender, receiver closing) {
	reports, unreceived := sender.Undelivered, receiver.Unreceived
	var gaps []int // each needs one report, or that many unreceived messages
	for _, f := range flows {
		unreceived -= f.dropped()
		switch {
		case f.from.Told, f.to.Placed < f.from.Wrote, f.to.EndedNil && f.missing() > 0:
			reports--
		default:
			gaps = append(gaps, f.missing()-f.dropped())
		}
	}
	if unreceived < 0 {
		r.Failf("a false confirmation: the peer was said to have messages that it neither received nor counted in %+v: %+v", receiver, flows)
		return
	}
	slices.Sort(gaps)
	for _, gap := range gaps {
		if gap <= unreceived {
			unreceived -= gap
		} else {
			reports--
		}
	}
	if reports < 0 {
		r.Failf("a silent loss: the sender's provider has %+v, and the receiver's %+v: %+v", sender, receiver, flows)
	}
}
