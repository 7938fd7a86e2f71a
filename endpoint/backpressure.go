package endpoint

import (
	"errors"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/fifo"
)

// backlog has a queue's transfers wait while a device has no room for them. It is guarded by queue.mu.
//
// Each goes to the transport at once if it can. If not, it and all later ones wait until
// earlier ones have completed. So a transfer never takes effect without those before it.
// Something is always posted or being fed while any wait, so the end of the connection
// reaches them through the completions.
type backlog struct {
	waiting  fifo.Queue[*transfer]
	posted   int32 // chains that are with the transport, or on their way there
	posting  int32 // goroutines that are on their way there
	resumeAt int32 // the first that waits has another try when posted has fallen to this
	full     bool  // the transport has declined that one
	feeding  bool  // a goroutine is posting it
}

func (q *queue) startOnDevice(t *transfer) {
	switch {
	case q.waiting.Len() > 0:
		q.waiting.Push(t)
	case len(t.pieces) > 1:
		q.startAlone(t)
	default:
		q.start(t)
	}
}

// startAlone is for a transfer that may need several chains, between which no other must come. So
// it starts when no other is being posted, and later ones wait behind it.
func (q *queue) startAlone(t *transfer) {
	q.waiting.Push(t)
	if q.posting > 0 {
		return
	}
	q.feeding = true
	if wait, err := q.issue(t); !wait {
		q.waiting.Pop()
		q.conclude(t, err)
	}
	q.feeding = false
	q.resume()
}

func (q *queue) start(t *transfer) {
	if wait, err := q.issue(t); wait {
		q.waiting.Push(t)
	} else {
		q.conclude(t, err)
	}
	q.resume()
}

// conclude follows the issue of a transfer that has not had to wait.
func (q *queue) conclude(t *transfer, err error) {
	switch {
	case err == nil:
	case t.begun:
		q.breakOff(t, err)
	default:
		q.refuse(t, err)
	}
}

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
