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

// HeadSize returns the length of a segment without its payload. kind is not Terminate.
func HeadSize(kind soft.Kind) int {
	switch kind {
	case soft.Send, soft.AtomicRequest, soft.AtomicResponse:
		return UntaggedSize
	case soft.ReadRequest:
		return UntaggedSize + ReadRequestSize
	default:
		return TaggedSize
	}
}

// Stream is one direction of a connection. It counts the messages in the untagged queues.
type Stream struct{ sends, requests, atomicResponses uint32 }

// Count follows each segment that is sent or taken.
func (m *Stream) Count(s *soft.Segment) {
	switch {
	case s.Kind == soft.Send && s.Last:
		m.sends++
	case s.Kind == soft.ReadRequest, s.Kind == soft.AtomicRequest:
		m.requests++
	case s.Kind == soft.AtomicResponse:
		m.atomicResponses++
	}
}

// Encode writes the head of s, which is no Terminate, at the start of b.
func (m *Stream) Encode(b []byte, s *soft.Segment) {
	h := Header{Op: OpWrite, Last: s.Last, Key: s.Key, Offset: s.Offset}
	switch s.Kind {
	case soft.Send:
		h.Op, h.MSN = sendOpcode(s), m.sends+1
	case soft.AtomicRequest:
		h.Op, h.MSN = OpAtomicRequest, m.requests+1
	case soft.AtomicResponse:
		h.Op, h.MSN = OpAtomicResponse, m.atomicResponses+1
	case soft.ReadResponse:
		h.Op = OpReadResponse
	case soft.ReadRequest:
		h = Header{Op: OpReadRequest, Last: true, MSN: m.requests + 1}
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

func sendOpcode(s *soft.Segment) Opcode {
	switch {
	case s.Immediate:
		return OpImmediate
	case s.Invalidates:
		return OpSendInvalidate
	}
	return OpSend
}

// Decode sets s to the segment b, and points its payload into that.
func (m *Stream) Decode(s *soft.Segment, b []byte) soft.Fault {
	h, payload, fault := Parse(b)
	if fault != soft.OK {
		return fault
	}
	*s = soft.Segment{Last: h.Last, Key: h.Key, Offset: h.Offset, Payload: payload}
	switch h.Op {
	case OpWrite:
		s.Kind = writeKind(h.Key, payload)
	case OpReadResponse:
		s.Kind = soft.ReadResponse
	case OpReadRequest:
		return m.decodeReadRequest(s, h, payload)
	case OpAtomicRequest:
		s.Kind = soft.AtomicRequest
		return checkStart(h, m.requests)
	case OpAtomicResponse:
		s.Kind = soft.AtomicResponse
		return checkStart(h, m.atomicResponses)
	case OpTerminate:
		*s = soft.Segment{Kind: soft.Terminate, Fault: parseTerminate(payload)}
	default:
		s.Kind = soft.Send
		s.Immediate = h.Op == OpImmediate || h.Op == OpImmediateSolicited
		s.Invalidates = h.Op == OpSendInvalidate || h.Op == OpSendSolicitedInvalidate
		if h.MSN != m.sends+1 {
			return soft.BadMSN
		}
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

// checkStart checks that h starts the next message of a queue that has had so many.
func checkStart(h Header, count uint32) soft.Fault {
	switch {
	case h.MSN != count+1:
		return soft.BadMSN
	case h.Offset != 0:
		return soft.BadOffset
	}
	return soft.OK
}

func (m *Stream) decodeReadRequest(s *soft.Segment, h Header, payload []byte) soft.Fault {
	if fault := checkStart(h, m.requests); fault != soft.OK {
		return fault
	}
	if len(payload) != ReadRequestSize || !h.Last {
		return soft.BadLength
	}
	r := ParseReadRequest(payload)
	*s = soft.Segment{Kind: soft.ReadRequest, Last: true, Key: r.SourceKey, Offset: r.SourceAddr, Size: r.Size, SinkKey: r.SinkKey, SinkOffset: r.SinkAddr}
	return soft.OK
}
