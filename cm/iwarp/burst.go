package iwarp

const (
	// maxDeferred is the payload from which a system call of its own costs a transfer little.
	maxDeferred = 32 << 10
	maxBackoff  = 255
)

// burst lets pipelined transfers share system calls. The first after any input is written at
// once, so a request or an answer never waits. One that follows it is left to the writer
// goroutine, or to the caller when that comes to wait, and by then more have usually joined it.
// Each time that none has, twice as many are written at once before the next try.
type burst struct {
	begun          bool // a transfer has been posted since the last input
	deferred       int
	skips, backoff int
}

// deferWrite reports whether it has left a transfer that is just posted to the writer.
func (c *conn) deferWrite() bool {
	if c.out == nil || c.writing || !c.QP.Pending() || c.QP.Streams() {
		return false
	}
	b := &c.out.burst
	if _, payload := c.QP.Peek(); !b.begun || payload >= maxDeferred {
		b.begun = true
		return false
	}
	if b.skips > 0 {
		b.skips--
		return false
	}
	b.deferred++
	c.startWriter()
	return true
}

// adapt precedes each write, and learns whether deferring has paid.
func (b *burst) adapt() {
	switch {
	case b.deferred == 1:
		b.skips, b.backoff = b.backoff, min(2*b.backoff+1, maxBackoff)
	case b.deferred > 1:
		b.backoff = 0
	}
	b.deferred = 0
}
