package soft

// Kind says what a segment is.
type Kind uint8

// Only the first five kinds have a payload, and only the first three more than one segment.
const (
	Send Kind = iota
	Write
	ReadResponse
	AtomicRequest
	AtomicResponse
	ReadRequest
	// Terminate reports a Fault, and ends the connection.
	Terminate

	// The marks. The two halves of their Offset say how many of the receiver's Sends and
	// Writes the sender has.

	// Status may come between any two messages, and leaves out held Sends.
	Status
	// End is the last segment of an orderly end, and counts the held Sends that can still be
	// received. EndAsking also asks for one in return.
	End
	EndAsking
)

// HasPayload reports whether segments of this kind can carry bytes.
func (k Kind) HasPayload() bool { return k <= AtomicResponse }

// IsLast reports whether nothing follows a segment of this kind.
func (k Kind) IsLast() bool { return k == Terminate || k == End || k == EndAsking }

// Segment describes part of a transfer, in no wire's format.
type Segment struct {
	Kind Kind
	Last bool // the message ends with this segment
	// A Send may be immediate data, or invalidate Key. Its last segment counts for that.
	Immediate, Invalidates bool
	Fault                  Fault
	// Key and Offset are where the payload goes, or what a ReadRequest asks for. A Send has
	// only the offset in its message.
	Key    uint32
	Offset uint64
	// A ReadRequest asks for Size bytes, and for a response with that key and offset.
	Size, SinkKey uint32
	SinkOffset    uint64
	Payload       []byte
}

// SinkKey stands for the oldest outstanding Read's buffer, whose offsets start at 0. Only a
// response is checked against it, so it gives a peer's Write no way in.
const SinkKey = 1
