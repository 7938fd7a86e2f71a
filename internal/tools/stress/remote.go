package stress

import (
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"

	"github.com/wv/wv/cm"
)

// remoteRound is the life of one connection with a peer in another process.
type remoteRound struct {
	Stress
	findings
	counts *Counts
	driver cm.Driver
	plan   remotePlan
	local  side
	child  *child

	killed bool
	// reached is the most Sends of this process that a killed peer can have.
	reached int
}

// newRemoteRound starts the peer's process, which judge reaps.
func newRemoteRound(s Stress, rng *rand.Rand, counts *Counts, plan planner) *remoteRound {
	r := &remoteRound{Stress: s, counts: counts, driver: s.Driver()}
	r.ok(r.prepare(rng, plan))
	return r
}

func (r *remoteRound) prepare(rng *rand.Rand, plan planner) error {
	transport, err := r.driver.Open()
	if err != nil {
		return err
	}
	r.plan = plan(rng, transport.Limits())
	if err := transport.Close(); err != nil {
		return err
	}
	host, _, err := net.SplitHostPort(r.Listen)
	if err != nil {
		return err
	}
	token := crand.Text()
	for _, script := range [...]*script{&r.plan.local, &r.plan.peer} {
		script.Token, script.Addr = token, net.JoinHostPort(host, "0")
	}
	r.child, err = startChild(r.Peer)
	return err
}

// judge runs the round. If ctx ends, it kills the peer and so finishes soon.
func (r *remoteRound) judge(ctx context.Context) error {
	if r.child == nil {
		return r.verdict()
	}
	r.watch(&r.findings, func() { r.run(ctx) })
	if printed := r.child.close(); printed != "" {
		r.fail("the peer printed: %s", printed)
	}
	if err := r.verdict(); err != nil {
		return fmt.Errorf("with a peer process: %w\nthe plan: %+v", err, r.plan)
	}
	r.counts.Peers.Add(1)
	return nil
}

func (r *remoteRound) run(ctx context.Context) {
	if !r.ok(r.establish()) {
		return
	}
	exited, noteExit := context.WithCancel(context.Background())
	var helpers sync.WaitGroup
	helpers.Go(func() {
		defer noteExit()
		r.child.readAll()
	})
	struck := make(chan struct{})
	helpers.Go(func() { r.signal(ctx, exited.Done(), struck) })
	if r.plan.signals.after == 0 {
		<-struck
	}
	r.local.play(ctx)
	helpers.Wait()
	if err := r.child.wait(); err != nil && !r.killed {
		r.fail("the peer failed: %w", err)
	}
	r.audit()
}

// establish returns when both ends are established, and the peer has been told to start.
func (r *remoteRound) establish() (err error) {
	local, peer := &r.local, r.plan.peer
	local.script = r.plan.local
	if err := local.open(r.driver); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, local.provider.Close())
		}
	}()
	if local.Listens {
		peer.Addr = local.record.Addr
	}
	if err := r.child.orders.Encode(peer); err != nil {
		return err
	}
	if peer.Listens {
		if err := r.child.readUntil(func(r record) bool { return r.Addr != "" }); err != nil {
			return err
		}
		local.Addr = r.child.last.Addr
	}
	ctx, cancel := context.WithTimeout(context.Background(), r.Patience/2)
	defer cancel()
	if err := local.establish(ctx); err != nil {
		return err
	}
	if err := r.child.readUntil(func(r record) bool { return r.Established }); err != nil {
		return err
	}
	return r.child.orders.Encode(start{})
}

// signal does to the peer what the plan says, and closes struck once it has begun. It returns
// when the peer is killed or has exited.
func (r *remoteRound) signal(ctx context.Context, exited <-chan struct{}, struck chan<- struct{}) {
	s := r.plan.signals
	await(ctx, exited, s.after)
	if s.stop > 0 {
		r.child.stop()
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
		r.reached = int(issued)
	default:
		r.child.resume()
		if !await(ctx, exited, forever) {
			r.kill(exited)
		}
	}
}

func (r *remoteRound) kill(exited <-chan struct{}) {
	r.child.kill()
	<-exited
	r.killed, r.reached = true, int(r.local.issued.Load())
	r.counts.Kills.Add(1)
}
