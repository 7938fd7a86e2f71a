package rdmanet

import (
	"encoding/binary"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/fifo"
)

const (
	headerSize = 5
	// The sizes of receives.
	smallFrame, largeFrame = 512, 32 << 10
	// How many receives a side keeps posted.
	minDepth, maxDepth = 6, 1024
)

type flags uint8

const (
	flagEnd     flags = 1 << iota // the sender's stream ends here
	flagStop                      // the sender wants no data, until a frame without this flag
	flagStarved                   // this data has taken the last credit that data may take
	allFlags    = flagEnd | flagStop | flagStarved
)

// header starts each frame. It tells of new receives, of which the large ones were posted first.
type header struct {
	flags        flags
	large, small int
}

func (h header) put(frame []byte) {
	frame[0] = byte(h.flags)
	binary.BigEndian.PutUint16(frame[1:], uint16(h.large))
	binary.BigEndian.PutUint16(frame[3:], uint16(h.small))
}

// ledger is what one side knows of the other, against which it checks the other's frames.
type ledger struct {
	credits   fifo.Queue[bool] // the peer's receives, oldest first: whether each is large
	large     int              // how many of them are
	ended     bool             // this side's stream has
	stopped   bool             // the peer wants no data
	peerEnded bool

	full    bool // this side wants no data
	allowed int  // while it is full: the data frames that may still be on their way
}

func (l *ledger) grant(large bool, n int) {
	for range n {
		l.credits.Push(large)
	}
	if large {
		l.large += n
	}
}

func (l *ledger) spend() {
	if large := l.credits.Pop(); large {
		l.large--
	}
}

// usable leaves out the credit that is kept for the end of the stream.
func (l *ledger) usable() int {
	if l.ended {
		return l.credits.Len()
	}
	return l.credits.Len() - 1
}

// The last usable credit is only for a frame that grants some, or both sides could run out.
func (l *ledger) mayGrant() bool { return l.usable() >= 1 }
func (l *ledger) maySend() bool  { return l.usable() >= 2 }

// receive books a frame. A bad one changes nothing.
func (l *ledger) receive(frame []byte) (h header, payload []byte, err error) {
	if len(frame) < headerSize {
		return h, nil, badFrame("has no header")
	}
	h = header{flags(frame[0]), int(binary.BigEndian.Uint16(frame[1:])), int(binary.BigEndian.Uint16(frame[3:]))}
	payload = frame[headerSize:]
	data, end := len(payload) > 0, h.flags&flagEnd != 0
	switch {
	case h.flags&^allFlags != 0, end && data, h.flags&flagStarved != 0 && !data:
		return h, nil, badFrame(fmt.Sprintf("has the flags %#x and %d bytes", h.flags, len(payload)))
	case l.credits.Len()+h.large+h.small > maxDepth:
		return h, nil, badFrame("grants too many credits")
	case l.peerEnded && (data || end):
		return h, nil, badFrame("follows the end of the stream")
	case data && l.full && l.allowed == 0:
		return h, nil, badFrame("overruns the window")
	case data && l.full:
		l.allowed--
	}
	l.grant(true, h.large)
	l.grant(false, h.small)
	l.stopped, l.peerEnded = h.flags&flagStop != 0, l.peerEnded || end
	return h, payload, nil
}

func badFrame(fault string) error {
	return fmt.Errorf("%w: %w: the peer's rdmanet frame %s", cm.ErrDisconnected, cm.ErrProtocol, fault)
}
