package rdmacm

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"time"
)

const (
	defaultPeerTimeout = 15 * time.Second
	minPeerTimeout     = 5 * time.Second

	// ackUnit is InfiniBand's unit of time. A timeout is that, times a power of two.
	ackUnit           = 4096 * time.Nanosecond
	minAckTimeout     = time.Millisecond
	defaultAckTimeout = ackUnit << 18

	// retries is how often a device repeats a packet. To rxe, the greatest count of 7 means for ever.
	retries = 6
	// checksPerTimeout is how often the connections are looked at in one PeerTimeout. Two of
	// those intervals pass before a silent peer is probed, which leaves more than the retries take.
	checksPerTimeout = 6
)

// settings are a Driver's, checked and with the defaults filled in.
type settings struct {
	tos         uint8
	ackExponent uint8
	peerTimeout time.Duration

	alwaysOfferMailbox bool
}

func (d Driver) settings() (settings, error) {
	peer := cmp.Or(d.PeerTimeout, defaultPeerTimeout)
	// The retries may take three fifths of PeerTimeout.
	longest := ackUnit << min(bits.Len64(uint64(peer/5*3/(retries+1)/ackUnit)|1)-1, 31)
	ack := cmp.Or(d.AckTimeout, min(defaultAckTimeout, longest))
	switch {
	case d.QueueDepth < 0:
		return settings{}, fmt.Errorf("QueueDepth is %d, want a positive number, or 0 for the default", d.QueueDepth)
	case d.TOS < 0 || d.TOS > math.MaxUint8:
		return settings{}, fmt.Errorf("TOS is %d, want 0 to 255: four times the DSCP", d.TOS)
	case peer < minPeerTimeout:
		return settings{}, fmt.Errorf("PeerTimeout is %v, want at least %v, or 0 for the default", peer, minPeerTimeout)
	case ack < minAckTimeout:
		return settings{}, fmt.Errorf("AckTimeout is %v, want at least %v, or 0 for the default", ack, minAckTimeout)
	case ack > longest:
		return settings{}, fmt.Errorf("AckTimeout is %v, and a PeerTimeout of %v allows at most %v: lower the one, or raise the other",
			ack, peer, longest.Truncate(time.Millisecond))
	}
	return settings{
		tos: uint8(d.TOS), ackExponent: uint8(bits.Len64(uint64((ack - 1) / ackUnit))), peerTimeout: peer,
		alwaysOfferMailbox: d.AlwaysOfferMailbox,
	}, nil
}
