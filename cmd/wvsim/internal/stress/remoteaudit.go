package stress

import "github.com/wv/wv/cm"

// party is one side of a remote round that is over.
type party struct {
	script
	record
}

// audit runs when the local provider is closed and the peer is reaped.
func (r *remoteRound) audit() {
	local, peer := party{r.plan.local, r.local.record}, party{r.plan.peer, r.last}
	r.counts.Transfers.Add(int64(peer.Sent + peer.Wrote + peer.Received))
	r.counts.Bytes.Add(int64(peer.Sent*peer.Out.Size + peer.Wrote*peer.Out.WriteSize + peer.Received*local.Out.Size))
	r.counts.Cuts.Add(local.Cuts + peer.Cuts)
	r.counts.Losses.Add(int64(local.Closing.Undelivered + peer.Closing.Undelivered))
	if limits := r.local.host.Limits(); peer.Closed {
		r.auditFlow(local, peer, limits)
		r.auditFlow(peer, local, limits)
	} else {
		r.auditCrash(local, peer, limits)
	}
}

func (r *remoteRound) auditFlow(from, to party, limits cm.Limits) {
	patient := from.patient(max(r.plan.signals.stop, to.SlowFor)) && !limits.MayLoseLastSends
	checkFlows(&r.Failures, []flow{{
		name:   from.Name,
		from:   from.account,
		to:     to.account,
		owed:   patient && to.Posted > 0 && to.Stayed,
		calm:   patient && !to.HungUp && r.plan.signals.stop == 0,
		masked: limits.HidesFaults,
	}}, from.Closing, to.Closing)
}

// auditCrash judges the survivor. The dead peer's record is a lower bound on what it did.
func (r *remoteRound) auditCrash(local, peer party, limits cm.Limits) {
	if local.EndedNil && !local.HungUp && !peer.HungUp && !limits.HidesCrashes {
		r.Failf("a crash looked like an orderly end: %+v", local.account)
	}
	masked := limits.HidesCrashes || limits.HidesFaults

	// The peer may have held any message that was sent while it could still run.
	most := account{Received: r.reached, Placed: r.reached * local.Out.Writes}
	checkFlows(&r.Failures, []flow{{name: local.Name, from: local.account, to: most, masked: masked}}, local.Closing, closing{})

	// Nobody is left to be told of the peer's losses, but what it was promised still holds.
	peer.Told = true
	checkFlows(&r.Failures, []flow{{name: peer.Name, from: peer.account, to: local.account, masked: masked}}, closing{Undelivered: 1}, local.Closing)
}
