package rdmanet

import (
	"fmt"

	"github.com/wv/wv/cm"
)

const (
	headerSize = 2
	maxPayload = 32 << 10
	frameSize  = headerSize + maxPayload

	window      = 8 // the credits with which each side starts
	creditBatch = 4 // the credits in a credit frame
	// receiveBuffers holds all that the peer may send: data, credit frames and the end.
	receiveBuffers = window + window/creditBatch + 1
)

const (
	frameData = iota + 1
	frameCredit
	frameEnd
)

// ledger is one side's account of the credits, against which it checks the peer.
type ledger struct {
	credits     int // data frames that this side may send
	peerCredits int // data frames that may still arrive
	owed        int // buffers posted again, of which the peer has not been told
	peerEnded   bool
}

func newLedger() ledger { return ledger{credits: window, peerCredits: window} }

// receive books a frame and returns its payload. A bad frame changes nothing.
func (l *ledger) receive(frame []byte) (payload []byte, err error) {
	if len(frame) < headerSize {
		return nil, badFrame("has no header")
	}
	kind, credits, payload := frame[0], int(frame[1]), frame[headerSize:]
	switch {
	case kind == frameData && len(payload) > 0:
	case kind == frameCredit && len(payload) == 0 && credits == creditBatch:
	case kind == frameEnd && len(payload) == 0 && credits == 0:
	default:
		return nil, badFrame(fmt.Sprintf("has kind %d, %d credits and %d bytes", kind, credits, len(payload)))
	}
	switch {
	case l.credits+credits > window:
		return nil, badFrame("returns credits that were not spent")
	case l.peerEnded && kind != frameCredit:
		return nil, badFrame("follows the end of the stream")
	case kind == frameData && l.peerCredits == 0:
		return nil, badFrame("was sent without a credit")
	case kind == frameData:
		l.peerCredits--
	case kind == frameEnd:
		l.peerEnded = true
	}
	l.credits += credits
	return payload, nil
}

// pay books n owed credits as returned, and gives the header's field.
func (l *ledger) pay(n int) byte {
	l.owed -= n
	l.peerCredits += n
	return byte(n)
}

func badFrame(fault string) error {
	return fmt.Errorf("%w: the peer's rdmanet frame %s", cm.ErrProtocol, fault)
}
