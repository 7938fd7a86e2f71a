package iwarp

import (
	"math"

	"github.com/wv/wv/cm/internal/soft"
)

// A connection that carries a stream has wv at both ends, and the two have agreed on that in
// their private data. Its sender may exit as soon as it has closed, and leave the rest to its
// kernel, which gives that up at the first byte that comes the other way. So neither end sends
// anything unasked: a mark comes only before a Send or at the end, and the responder does not
// wait to be spoken to.

// Recall implements [cm.Stream].
func (c *conn) Recall() {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.QP.Recall()
	if o := c.out; recallable && o != nil && o.batch != nil {
		o.socket.mu.Lock()
		err := o.batch.recall()
		o.socket.mu.Unlock()
		if err != nil {
			c.QP.Fail(soft.BadMemory)
		}
	}
	c.react()
}

// minBorrowed returns the size from which a payload is written from where it is. A list of pages
// goes faster as one copy than as a vector that has a header between each two.
func (c *conn) minBorrowed() int {
	if c.QP.Streams() && !recallable {
		return math.MaxInt
	}
	return 8 << 10
}
