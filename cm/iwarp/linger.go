package iwarp

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
)

// No event tells of TCP's acknowledgements, so a lingering connection reviews them, ever
// less often while nothing changes. Most need no review: the peer's answer ends them.
const (
	answerTime = 500 * time.Millisecond
	// After the peer's FIN, no answer can come.
	firstReviewAfterEOF = time.Millisecond
	maxReviewInterval   = 10 * time.Second
)

// mustLinger reports whether closing now could lose something. One more byte from the peer
// would make the kernel drop all that a closed socket has not delivered.
func (c *conn) mustLinger() bool {
	return !c.ending.dead && (c.QP.Unsettled() || c.ending.owes && !c.QP.PeerDone())
}

// linger writes the tail, and discards input apart from the peer's marks. It releases
// c.Mu meanwhile.
func (c *conn) linger() {
	e := &c.ending
	stopWriting := c.writeTail()
	defer stopWriting()
	reviewed, progressed := time.Now(), time.Now()
	left, reported := -1, c.QP.Progress()
	for c.mustLinger() {
		if reason := c.t.Err(e.lingering); reason != nil {
			c.review()
			e.dead = c.mustLinger()
			c.QP.Abandon(reason)
			return
		}
		if e.withholdsFIN && !c.QP.Unsettled() && len(e.tail) == 0 {
			e.withholdsFIN = false // Both sides have asked, and the peer now waits for this side to close.
			c.wroteTail(0, nil)
		}
		now, progress := time.Now(), c.QP.Progress() != reported
		if next := reviewed.Add(c.reviewInterval(reviewed.Sub(progressed))); now.Before(next) {
			c.listenUntil(next)
		} else {
			before := left
			left, reviewed = c.review(), now
			progress = progress || before >= 0 && left != before
		}
		if progress {
			progressed, reported = now, c.QP.Progress()
			c.t.Progress(e.lingering)
		}
	}
}

func (c *conn) reviewInterval(stalled time.Duration) time.Duration {
	least, most := answerTime, maxReviewInterval
	if c.ending.eof {
		least = firstReviewAfterEOF
	}
	if c.t.Closing() {
		most = answerTime
	}
	return min(max(3*stalled, least), most)
}

// writeTail starts to write what the socket had no room for. The function that it returns
// stops that. Both need c.Mu.
func (c *conn) writeTail() (stop func()) {
	tail := c.ending.tail
	if len(tail) == 0 {
		return func() {}
	}
	var writer sync.WaitGroup
	writer.Go(func() {
		n, err := c.tcp.Write(tail)
		c.Mu.Lock()
		defer c.Mu.Unlock()
		c.wroteTail(n, err)
	})
	return func() {
		_ = c.tcp.SetWriteDeadline(past)
		c.Mu.Unlock()
		writer.Wait()
		c.Mu.Lock()
	}
}

// listenUntil returns after some input, after wake, or at the deadline.
func (c *conn) listenUntil(deadline time.Time) {
	if c.ending.eof {
		c.sleepUntil(deadline)
		return
	}
	_ = c.tcp.SetReadDeadline(deadline)
	if err := c.plainRead(); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.onReadError(err)
	}
}

func (c *conn) wake() {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.rouseReader()
}

// review acts on what TCP has acknowledged, and returns how many bytes it has not.
//
// For a stock peer, that is all there is to know. A wv peer confirms only with its marks,
// since it reads and discards once it has ended. A peer that has neither signed the handshake nor
// sent anything counts as a stock one once its FIN has come. So does a stream's reader that has exited:
// see confirm.go.
func (c *conn) review() (left int) {
	e := &c.ending
	left, closed := unacknowledged(c.tcp, e.eof)
	finished := e.eof && len(e.tail) == 0 && !c.writeTookReset()
	tcpTells := c.QP.Peer == soft.Stock || finished && (c.QP.Peer == soft.Unknown || c.finConfirms())
	if tcpTells && left <= e.surplus {
		c.QP.Confirm()
	}
	if len(e.tail) == 0 && left <= 1 { // the FIN does not matter
		e.owes = false
	}
	if closed && e.eof && !e.dead {
		e.dead = true
		c.QP.Abandon(cm.ErrDiscarded)
	}
	return left
}
