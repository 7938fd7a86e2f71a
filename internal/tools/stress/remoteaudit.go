package stress

import "github.com/wv/wv/cm"

// party is one side of a remote round that is over.
type party struct {
	name string
	script
	record
	dead bool // it was killed before it had closed its provider
}

// audit runs when the local provider is closed and the peer is reaped.
func (r *remoteRound) audit() {
	local := party{name: "this process", script: r.plan.local, record: r.local.record}
	peer := party{name: "the peer", script: r.plan.peer, record: r.child.last}
	peer.dead = !peer.Closed
	limits := r.local.provider.Limits()
	r.count(local)
	r.count(peer)
	if peer.dead {
		r.auditCrash(local, peer, limits)
		return
	}
	r.checkFlows([]flow{r.flow(local, peer, limits)}, local.Closing, peer.Closing)
	r.checkFlows([]flow{r.flow(peer, local, limits)}, peer.Closing, local.Closing)
}

func (r *remoteRound) count(p party) {
	if p.Broken != "" {
		r.fail("%s: %s", p.name, p.Broken)
	}
	a := p.Account
	r.counts.Transfers.Add(int64(a.Sent + a.Wrote + a.Received))
	r.counts.Bytes.Add(int64(a.Sent*p.Out.Size + a.Wrote*p.Out.WriteSize + a.Received*p.In.Size))
	r.counts.Losses.Add(int64(p.Closing.Undelivered))
}

func (r *remoteRound) flow(from, to party, limits cm.Limits) flow {
	patient := from.patient(max(r.plan.signals.stop, to.SlowFor)) && !limits.MayLoseLastSends
	return flow{
		name:   from.name,
		from:   from.Account,
		to:     to.Account,
		owed:   patient && to.Posted > 0 && to.Stayed,
		calm:   patient && !to.Account.HungUp && r.plan.signals.stop == 0,
		masked: limits.HidesFaults,
	}
}

// auditCrash judges the survivor. The dead peer's record is a lower bound on what it did.
func (r *remoteRound) auditCrash(local, peer party, limits cm.Limits) {
	if local.Account.EndedNil && !local.Account.HungUp && !peer.Account.HungUp && !limits.HidesCrashes {
		r.fail("a crash looked like an orderly end: %+v", local.Account)
	}
	masked := limits.HidesCrashes || limits.HidesFaults

	// The peer may have held any message that was sent while it could still run.
	most := account{Received: r.reached, Placed: (r.reached + 1) * local.Out.Writes}
	r.checkFlows([]flow{{name: local.name, from: local.Account, to: most, masked: masked}}, local.Closing, closing{})

	// Nobody is left to be told of the peer's losses, but what it was promised still holds.
	peer.Account.Told = true
	r.checkFlows([]flow{{name: peer.name, from: peer.Account, to: local.Account, masked: masked}}, closing{Undelivered: 1}, local.Closing)
}
