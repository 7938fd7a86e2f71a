package stress

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/child"
)

// remoteRound is the life of one connection with a peer in another process.
type remoteRound struct {
	*round
	driver  cm.Driver
	plan    remotePlan
	local   *side
	process *child.Process
	last    record // the peer's

	killed bool
	// reached is the most messages of this process that a killed peer can have.
	reached int
}

// newRemoteRound starts the peer's process, which judge reaps.
func newRemoteRound(base *round, plan planner) *remoteRound {
	r := &remoteRound{round: base, driver: base.Driver()}
	r.Check(r.prepare(plan))
	return r
}

func (r *remoteRound) prepare(plan planner) error {
	_, err := harness.WithProvider(r.driver, endpoint.Config{Workers: 1}, func(p *endpoint.Provider) error {
		r.plan = plan(r.rng, p.Limits())
		return nil
	})
	if err != nil {
		return err
	}
	host, _, err := net.SplitHostPort(r.Listen)
	if err != nil {
		return err
	}
	for name, s := range map[string]*script{"this process": &r.plan.local, "the peer": &r.plan.peer} {
		s.Name, s.Token, s.Address = name, r.token[:], net.JoinHostPort(host, "0")
		// A server does not wait for long for a client that is stopped when its wire is cut.
		if s.Listens && r.plan.signals.stop < longPause {
			s.CutSeed = planCuts(r.rng, byType(r.driver))
		}
	}
	if r.process, err = child.Start(r.Peer()); err != nil {
		return fmt.Errorf("start the peer: %w", err)
	}
	return nil
}

// killsClient reports whether this process is to lose its client, which on auto it may learn only after seconds.
func (r *remoteRound) killsClient() bool {
	_, isAuto := byType(r.driver).(auto.Driver)
	return isAuto && r.plan.signals.kill && r.plan.local.Listens
}

// judge runs the round. If ctx ends, it kills the peer and so finishes soon.
func (r *remoteRound) judge(ctx context.Context) error {
	if r.process == nil {
		return r.verdict()
	}
	r.ctx = ctx
	r.watch(r.run)
	r.process.Kill()
	if printed := r.process.Stderr(); printed != "" {
		r.Failf("the peer printed: %s", printed)
	}
	if err := r.verdict(); err != nil {
		return fmt.Errorf("%w\nthe plan of this round with a peer process: %+v", err, r.plan)
	}
	r.counts.Peers.Add(1)
	return nil
}

func (r *remoteRound) run() {
	var err error
	if r.local, err = r.openSide(r.driver, r.plan.local, r.plan.peer); !r.Check(err) {
		return
	}
	if err := r.establish(); !r.Check(err) {
		r.local.close(nil)
		return
	}
	var helpers sync.WaitGroup
	exited, struck := make(chan struct{}), make(chan struct{})
	helpers.Go(func() {
		defer close(exited)
		_ = r.readUntil(func() bool { return false })
	})
	helpers.Go(func() { r.signal(r.ctx, exited, struck) })
	if r.plan.signals.after == 0 {
		<-struck
	}
	r.local.play()
	helpers.Wait()
	if err := r.process.Wait(); err != nil && !r.killed {
		r.Failf("the peer failed: %w", err)
	}
	r.audit()
}

// establish returns when both ends are established, and the peer has been told to start.
func (r *remoteRound) establish() error {
	order, _ := json.Marshal(peerOrder{r.plan.peer, r.plan.local, r.local.Addr}) // Neither of these can fail.
	start, _ := json.Marshal(record{Remote: r.local.Remote})
	if err := r.process.Send(string(order)); err != nil {
		return err
	}
	if err := r.readUntil(func() bool { return r.local.Listens || r.last.Addr != "" }); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), r.Patience/2)
	defer cancel()
	if err := r.local.establish(ctx, r.last.Addr); err != nil {
		return err
	}
	if err := r.readUntil(func() bool { return r.last.Established }); err != nil {
		return err
	}
	r.local.peer.Remote = r.last.Remote
	return r.process.Send(string(start))
}

// readUntil reads the peer's records until the last is wanted. It fails when the peer has exited.
func (r *remoteRound) readUntil(wanted func() bool) error {
	for !wanted() {
		line, err := r.process.Receive()
		if err == nil {
			err = json.Unmarshal([]byte(line), &r.last)
		}
		if err != nil {
			return fmt.Errorf("read the peer's record: %w", err)
		}
	}
	return nil
}

// signal does to the peer what the plan says, and closes struck once it has begun. It returns
// when the peer is killed or has exited.
func (r *remoteRound) signal(ctx context.Context, exited <-chan struct{}, struck chan<- struct{}) {
	s := r.plan.signals
	await(ctx, exited, s.after)
	if s.stop > 0 {
		r.process.Pause()
		r.counts.Stops.Add(1)
	}
	issued := r.local.issued.Load()
	if s.kill && s.stop == 0 {
		r.kill(exited)
	}
	close(struck)
	await(ctx, exited, s.stop)
	switch {
	case r.killed:
	case s.kill:
		r.kill(exited)
		// A device goes on filling the receives of a process that is stopped. Only the transports
		// that hold early messages need the process for that.
		if r.local.host.Limits().EarlyMessages {
			r.reached = int(issued)
		}
	default:
		r.process.Resume()
		if !await(ctx, exited, forever) {
			r.kill(exited)
		}
	}
}

func (r *remoteRound) kill(exited <-chan struct{}) {
	r.process.Kill()
	<-exited
	r.killed, r.reached = true, int(r.local.issued.Load())
	r.counts.Kills.Add(1)
}
