package ddp

import "github.com/wv/wv/cm/internal/soft"

// A mark is an empty Write. Its key and offset must not be checked (RFC 5041 section 5.2),
// so any other stack ignores it. To wv, the key says which mark it is.
const (
	keyStatus    = 0x77767300 // "wvs"
	keyEnd       = 0x77766500 // "wve"
	keyEndAsking = 0x77766501

	// plainKey goes in a user's empty Write, which must not pass for a mark.
	plainKey = 1
)

// MaxHead is the most that HeadSize returns.
const MaxHead = UntaggedSize + ReadRequestSize

// HeadSize returns the length of a segment without its payload. kind is not Terminate.
func HeadSize(kind soft.Kind) int {
	switch kind {
	case soft.Send:
		return UntaggedSize
	case soft.ReadRequest:
		return MaxHead
	default:
		return TaggedSize
	}
}

// Stream is one direction of a connection. It counts the messages in the untagged queues.
type Stream struct{ sends, reads uint32 }

// Count follows each segment that is sent or taken.
func (m *Stream) Count(s *soft.Segment) {
	switch {
	case s.Kind == soft.Send && s.Last:
		m.sends++
	case s.Kind == soft.ReadRequest:
		m.reads++
	}
}

// Encode writes the head of s, which is no Terminate, at the start of b.
func (m *Stream) Encode(b []byte, s *soft.Segment) {
	h := Header{Op: OpWrite, Last: s.Last, Key: s.Key, Offset: s.Offset}
	switch s.Kind {
	case soft.Send:
		h.Op, h.MSN = OpSend, m.sends+1
	case soft.ReadResponse:
		h.Op = OpReadResponse
	case soft.ReadRequest:
		h = Header{Op: OpReadRequest, Last: true, MSN: m.reads + 1}
		ReadRequest{SinkKey: s.SinkKey, SinkAddr: s.SinkOffset, Size: s.Size, SourceKey: s.Key, SourceAddr: s.Offset}.Put(b[UntaggedSize:])
	case soft.Status:
		h.Key = keyStatus
	case soft.End:
		h.Key = keyEnd
	case soft.EndAsking:
		h.Key = keyEndAsking
	default:
		if len(s.Payload) == 0 {
			h.Key = plainKey
		}
	}
	h.Put(b)
}

// Decode sets s to the segment b, and points its payload into that.
func (m *Stream) Decode(s *soft.Segment, b []byte) soft.Fault {
	h, payload, fault := Parse(b)
	if fault != soft.OK {
		return fault
	}
	*s = soft.Segment{Last: h.Last, Key: h.Key, Offset: h.Offset, Payload: payload}
	switch h.Op {
	case OpSend, OpSendSolicited:
		s.Kind = soft.Send
		if h.MSN != m.sends+1 {
			return soft.BadMSN
		}
	case OpWrite:
		s.Kind = writeKind(h.Key, payload)
	case OpReadResponse:
		s.Kind = soft.ReadResponse
	case OpReadRequest:
		return m.decodeReadRequest(s, h, payload)
	case OpTerminate:
		*s = soft.Segment{Kind: soft.Terminate, Fault: parseTerminate(payload)}
	default:
		return soft.CannotInvalidate // every key is shared by the domain's connections
	}
	return soft.OK
}

func writeKind(key uint32, payload []byte) soft.Kind {
	switch {
	case len(payload) > 0:
	case key == keyStatus:
		return soft.Status
	case key == keyEnd:
		return soft.End
	case key == keyEndAsking:
		return soft.EndAsking
	}
	return soft.Write
}

func (m *Stream) decodeReadRequest(s *soft.Segment, h Header, payload []byte) soft.Fault {
	switch {
	case h.MSN != m.reads+1:
		return soft.BadMSN
	case h.Offset != 0:
		return soft.BadOffset
	case len(payload) != ReadRequestSize || !h.Last:
		return soft.BadLength
	}
	r := ParseReadRequest(payload)
	*s = soft.Segment{Kind: soft.ReadRequest, Last: true, Key: r.SourceKey, Offset: r.SourceAddr, Size: r.Size, SinkKey: r.SinkKey, SinkOffset: r.SinkAddr}
	return soft.OK
}
