package link

import (
	"context"
	"sync/atomic"

	"github.com/wv/wv/internal/poll"
)

// Three kinds of goroutine move a link's frames.
//
//   - Whoever posts a transfer puts its frames, and flushes them unless others are likely to follow.
//   - A waiter polls. From then until Rest the link is polled, and the wire need wake nobody.
//   - Otherwise one goroutine at a time drives, until nothing is left to do: the link's own when the wire is
//     ready, that of the clock, or one that is started for frames which were put off.
//
// Frames that were put off are flushed only after the other goroutines of that processor have run. So when
// a run of input has woken a crowd, all its answers share one system call.

// maxPutOff is how many bytes are worth a system call of their own. And of a crowd's answers, minGroup or a
// quarter are: the peer can then work on those while the others are made.
const maxPutOff, minGroup = 96 << 10, 40

// crowdMemory is how many runs of input without a crowd it takes for a link to be a lone waiter's again.
const crowdMemory = 8

// driver says who is at work on a link.
type driver struct {
	polled, driving   bool
	reading, flushing bool          // a call to the wire is under way, and may have released the lock
	waiters           int           // for link.idle
	due               bool          // there may be something to do that the wire will not announce
	lively            bool          // the last input was of a kind that more soon follows, and no waiter polls for
	crowded           int           // for how many more runs of input the link counts as serving a crowd
	gathering         atomic.Uint64 // while frames are put off, the position after the first; for those who look without the lock
	burst             burst
	spinner           poll.Spinner
	kicked            func() // driveKicked, bound once so that a kick allocates nothing
}

// burst decides whether frames are put off. The first after a lone message is not, so a request or an answer
// never waits. One that follows it is. Each time that none has joined it, twice as many go at once before the next try.
type burst struct {
	crowd, begun   bool
	putOff         int
	skips, backoff int
	// distrust is for how many more bursts a goroutine is started although the link is polled, because
	// its waiter has once left frames behind.
	distrust int
}

const maxBackoff = 255

// heard follows input with that many messages.
func (b *burst) heard(messages int) {
	if messages > 0 {
		b.crowd, b.begun = messages > 1, false
	}
}

// putsOff reports whether new frames should wait for more.
func (b *burst) putsOff() bool {
	switch {
	case b.crowd || b.putOff > 0:
	case !b.begun:
		b.begun = true
		return false
	case b.skips > 0:
		b.skips--
		return false
	}
	b.putOff++
	return true
}

// flushed learns whether putting off has paid.
func (b *burst) flushed() {
	switch {
	case b.putOff == 1 && b.crowd:
		b.crowd = false
	case b.putOff == 1:
		b.skips, b.backoff = b.backoff, min(2*b.backoff+1, maxBackoff)
	case b.putOff > 1:
		b.backoff, b.distrust = 0, max(b.distrust-1, 0)
	}
	b.putOff = 0
}

// reviewCrowd follows a run of input, and is told whether several were waiting before it. A crowd's messages
// may come one by one, each for another connection than the last. So do those of short connections.
func (l *link) reviewCrowd(several bool) {
	if l.changes > 1 || l.changes == 1 && (several || l.served) {
		l.crowded = crowdMemory
	} else if l.crowded > 0 {
		l.crowded--
	}
	l.source.SetCrowded(l.crowded > 0)
	l.lively = l.served || l.messages > 1 || l.crowded > 0
}

// send follows a caller's change to a connection. It may release the lock meanwhile.
func (l *link) send() {
	l.fill()
	l.dispatch()
}

// dispatch sees to it that the frames which are put get flushed. It may release the lock meanwhile.
func (l *link) dispatch() {
	switch {
	case !l.traits.Prompt:
		l.kick()
		return
	case l.sent == l.left:
	case l.traits.Direct && l.alive():
		l.haveLeft(l.wire.Flush(&l.mu))
	case l.sent-l.left >= maxPutOff || !l.putsOff():
		l.transmit()
	default:
		l.due = true
		if l.burst.putOff == 1 {
			l.gathering.Store(l.sent)
		}
	}
	if l.due && (!l.polled || l.burst.distrust > 0) {
		l.kick()
	}
}

// putsOff reports whether a caller's frames should wait for more. On a costly wire a crowd's always do, since
// the peer answers each part of a run by itself, and so the parts would only ever get smaller.
func (l *link) putsOff() bool {
	b := &l.burst
	if l.traits.Costly {
		b.crowd = b.crowd || l.crowded > 0
		return b.putsOff()
	}
	return b.putsOff() && (!b.crowd || b.putOff < max(minGroup, l.open/4))
}

// push is send for frames that must have left when it returns, if the wire has room.
func (l *link) push() {
	l.fill()
	if !l.traits.Prompt {
		l.kick()
		return
	}
	end := l.sent
	if !l.traits.Direct && l.burst.putsOff() {
		l.yield()
	}
	for l.flushing && l.left < end {
		l.awaitIdle()
	}
	if l.left < end || l.retiring {
		l.transmit()
	}
	if l.due && !l.polled {
		l.kick()
	}
}

// transmit flushes and fills in turn, within bounds, and reports whether anything moved. It may release
// the lock meanwhile.
func (l *link) transmit() (progress bool) {
	const maxRounds = 4
	for round := 0; ; round++ {
		sent, left := l.sent, l.left
		l.fill()
		l.flush()
		moved := l.sent != sent || l.left != left
		progress = progress || moved
		if !moved || l.sent == l.left && !l.hasFrames() {
			break
		}
		if round == maxRounds {
			l.due = true
			break
		}
	}
	if l.retiring {
		l.reviewRetirement()
	}
	return progress
}

func (l *link) flush() {
	if l.flushing || l.sent == l.left || !l.alive() {
		return
	}
	if l.burst.putOff > 0 {
		l.gathering.Store(0)
	}
	l.burst.flushed()
	l.flushing = true
	sent := l.sent
	left := l.wire.Flush(&l.mu)
	l.flushing = false
	l.signalIdle()
	l.haveLeft(left)
	l.due = l.due || l.sent != sent // Whoever has put those has left them to this call.
}

func (l *link) awaitIdle() {
	l.waiters++
	l.idle.Wait()
	l.waiters--
}

func (l *link) signalIdle() {
	if l.waiters > 0 {
		l.idle.Broadcast()
	}
}

// yield lets the goroutines run that wait for this processor.
func (l *link) yield() {
	l.mu.Unlock()
	poll.Yield()
	l.mu.Lock()
}

// step sends and receives once, and reports whether anything moved.
func (l *link) step(patient bool) (progress bool) {
	if l.burst.putOff > 0 {
		l.yield()
	}
	l.due = false
	if l.sent != l.left || l.retiring || l.hasFrames() {
		progress = l.transmit()
	}
	return l.receive(patient) || progress
}

// share is for a waiter that does not poll. It may be waiting for frames that are put off, and to give
// way until those are flushed costs it less than to sleep. It takes the lock.
func (l *link) share() {
	batch := l.gathering.Load()
	if batch == 0 {
		return
	}
	poll.Yield()
	if l.gathering.Load() == batch {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.transmit()
		if l.due && !l.polled {
			l.kick()
		}
	}
}

// Poll implements [poll.Poller], and takes the lock.
func (l *link) Poll() (progress bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.alive() || !l.traits.Prompt {
		return false
	}
	l.polled = true
	l.wire.Disarm()
	progress = l.step(l.source.Sleepers() == 0)
	if l.due && (l.traits.Direct || !l.burst.crowd) {
		l.transmit()
	}
	if !l.polled { // A Rest has come meanwhile.
		l.kick()
	}
	return progress
}

// Rest implements [poll.Poller], and takes the lock.
func (l *link) Rest() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.burst.putOff > 0 && l.source.Lapsed() {
		l.burst.distrust = maxBackoff
	}
	l.rest()
}

func (l *link) rest() {
	if !l.polled || !l.alive() {
		return
	}
	l.polled = false
	if l.driving || l.due {
		l.kick()
	} else if pending := l.wire.Arm(); pending {
		l.kick()
	}
}

// handBack is rest unless a waiter is polling at this moment.
func (l *link) handBack() {
	if l.polled && !l.source.Spinning() {
		l.rest()
	}
}

// ready is the wire's signal, and takes the lock.
func (l *link) ready() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.driveHere()
}

// driveHere drives on the caller's goroutine, unless another has the link.
func (l *link) driveHere() {
	l.due = true
	if !l.driving && !l.polled {
		l.driving = true
		l.drive()
	}
}

// kick has another goroutine drive. The link's own joins it.
func (l *link) kick() {
	l.due = true
	if l.driving || !l.alive() {
		return
	}
	l.driving = true
	go l.kicked()
}

// driveKicked takes the lock.
func (l *link) driveKicked() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.polled {
		l.yield()
		l.transmit()
	}
	l.drive()
}

// drive follows the setting of l.driving, and clears that.
func (l *link) drive() {
	// A lone message takes two steps. After more, the wire would wake an idle thread for all that arrives.
	const minBusy = 2
	for steps := 0; l.alive() && !l.polled; steps++ {
		if l.reading {
			l.awaitIdle()
			continue
		}
		if steps >= minBusy && l.traits.Prompt {
			l.wire.Disarm()
		}
		progress := l.step(false)
		if !progress && l.lively && l.traits.Prompt && !l.t.NoSpin {
			progress = l.spin()
		}
		if progress {
			l.serveWoken()
		} else if resting := l.arm(); resting {
			break
		}
	}
	l.driving = false
	l.signalIdle()
}

// serveWoken lets those run that the driver has woken. It flushes a small crowd's answers at once. If one of the crowd
// did that, another thread would take the driver over meanwhile, which costs more than those few gain by it.
func (l *link) serveWoken() {
	l.yield()
	if n := l.burst.putOff; n > 0 && n < minGroup {
		l.transmit()
		l.yield()
	}
}

// arm reports whether there is nothing to do until the wire is ready.
func (l *link) arm() bool {
	if !l.alive() || l.polled || l.due {
		return false
	}
	pending := l.wire.Arm()
	return !pending
}

// spin polls as a waiter would, and reports whether anything moved. It releases the lock meanwhile.
func (l *link) spin() (progress bool) {
	l.lively = false
	over := !l.alive() || l.polled
	if over {
		return false
	}
	l.spinner.Served(max(l.messages-1, 0))
	l.mu.Unlock()
	defer l.mu.Lock()
	l.spinner.Spin(context.Background(), func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.alive() && !l.polled {
			l.wire.Disarm()
			progress = l.step(false)
		}
		over = progress || !l.alive() || l.polled
		return progress
	}, func() bool { return over })
	return progress
}
