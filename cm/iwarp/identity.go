package iwarp

import "github.com/wv/wv/cm/iwarp/internal/mpa"

// Two ends of wv recognise each other in the MPA handshake. Nothing later could tell them: a peer
// that hangs or dies before its first FPDU looks like a stock one, for which TCP's acknowledgement
// has to count as delivery. Behind a proxy that acknowledgement says nothing about the peer.
//
// An enhanced frame shows it by its read depths, which are valid ones that no application is
// likely to pick. Any other frame has no room but a reserved bit, which RFC 5044 (section 7.1.1) has a
// sender clear and a receiver ignore. A Reply is signed only if its Request was, and differently,
// since some stacks echo the Request.
type signature struct {
	ird, ord uint16
	reserved uint8
}

var (
	requestSignature = signature{ird: 119, ord: 113, reserved: 0x01}
	replySignature   = signature{ird: 121, ord: 107, reserved: 0x02}
)

func (s signature) sign(f *mpa.Frame) {
	if f.Enhanced {
		f.IRD, f.ORD = s.ird, s.ord
	} else {
		f.Reserved = s.reserved
	}
}

func (s signature) isOn(f *mpa.Frame) bool {
	if f.Enhanced {
		return f.IRD == s.ird && f.ORD == s.ord && !f.PeerToPeer
	}
	return f.Reserved == s.reserved
}
