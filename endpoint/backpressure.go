package endpoint

import (
	"errors"

	"github.com/wv/wv/cm"
)

// These methods give a queue's transfers to the transport, and have them wait while that has no room.

// issue gives the transport what is left of t, chain by chain. After a failure it reports
// whether t should wait: a completion may make room, and earlier transfers complete first.
// The caller is inside the gate. It releases q.mu meanwhile.
func (q *queue) issue(t *transfer) (wait bool, err error) {
	for q.open() {
		ahead := q.posted
		q.posted++
		q.posting++
		q.mu.Unlock()
		all, err := t.postChain()
		q.mu.Lock()
		q.posting--
		if all {
			return false, nil
		}
		if err == nil {
			continue
		}
		q.posted--
		if errors.Is(err, errors.ErrUnsupported) && t.begun {
			q.ep.abort(err)
			return true, nil // The transport still has the buffers of its earlier chains.
		}
		if errors.Is(err, errors.ErrUnsupported) {
			return false, err
		}
		if ahead = max(ahead, q.posted); ahead > 0 {
			// A NIC needs each receive in time, while the others can go in batches.
			q.full, q.resumeAt = true, ahead-1
			if q.isSendQueue() {
				q.resumeAt = ahead / 2
			}
			return true, nil
		}
		if errors.Is(err, cm.ErrDisconnected) {
			return false, err
		}
		if smaller := t.shrink(); !smaller {
			return false, err
		}
	}
	return true, nil
}

// resume lets the waiting transfers go, or fails them, if their time has come.
func (q *queue) resume() {
	if q.waiting.Len() == 0 || q.feeding || q.posting > 0 || q.full && q.posted > q.resumeAt {
		return
	}
	if q.open() {
		// A completion may not call the transport. Free waits for this as for a caller.
		q.feeding = q.ep.gate.Enter()
	}
	if q.feeding {
		q.full = false
		go q.feed()
		return
	}
	for q.posted == 0 && q.waiting.Len() > 0 {
		q.finish(q.waiting.Pop(), 0, q.ep.whyNot())
	}
}

// feed leaves a transfer in the queue while it is issued, so that no later one passes it.
func (q *queue) feed() {
	defer q.ep.gate.Leave()
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.waiting.Len() > 0 {
		t := *q.waiting.At(0)
		wait, err := q.issue(t)
		if wait {
			break
		}
		q.waiting.Pop()
		if err != nil {
			q.breakOff(t, err)
		}
	}
	q.feeding = false
	q.resume()
}
