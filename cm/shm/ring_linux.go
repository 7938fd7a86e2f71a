package shm

import (
	"encoding/binary"

	"github.com/wv/wv/cm/internal/soft"
)

// kind says what a record's payload is. A record is a sealed word with its kind and
// length, and then the payload, padded to whole words.
type kind uint8

const (
	kindRequest kind = iota + 1 // the two addresses, then private data
	kindAccept                  // the client's port, then private data
	kindReject                  // private data
	kindRefuse                  // nothing: no application saw the request
	kindInline                  // a run of segments
	kindPooled                  // two sealed words: a run's offset and length in the sender's pool
	kindAsk                     // nothing: the sender waits for room
)

// wantsAnswer reports whether the sender needs signalReady once the record is consumed.
func (k kind) wantsAnswer() bool { return k == kindPooled || k == kindAsk }

func recordSize(payload int) int { return wordSize + roundUp(payload, wordSize) }

func putWord(b []byte, v int) { binary.LittleEndian.PutUint64(b, seal(uint32(v))) }

func getWord(b []byte) (v uint32, ok bool) { return unseal(binary.LittleEndian.Uint64(b)) }

// distance returns how far the shared index w is ahead of position from, going round
// the ring. Positions count all the bytes ever written, and indices are their remainders.
func distance(from uint64, w *word) (int, error) {
	index, ok := w.load()
	if !ok || index >= ringSize || index%wordSize != 0 {
		return 0, corrupt("ring index")
	}
	return (int(index) + ringSize - int(from%ringSize)) % ringSize, nil
}

// writer is the sending end of a lane.
type writer struct {
	lane              *lane
	written, consumed uint64
	last              kind
	lastData          uint64 // the position after the last record that transmit has sent a transfer in
}

// spare is the part of a ring that data leaves free: for a kindAsk, a mark, a Terminate,
// and the word that tells a full ring from an empty one.
const spare = 2*wordSize + 2*(wordSize+descriptorSize)

// refresh learns what the receiver has consumed.
func (w *writer) refresh() error {
	n, err := distance(w.consumed, &w.lane.head.word)
	raceAcquire()
	if w.consumed+uint64(n) > w.written {
		return corrupt("ring index")
	}
	w.consumed += uint64(n)
	return err
}

// room returns the most payload that leaves the spare part free. It may be negative.
func (w *writer) room() int { return ringSize - spare - wordSize - int(w.written-w.consumed) }

// payload returns the place for the next record's payload.
func (w *writer) payload() []byte {
	return w.lane.ring[w.written%ringSize+wordSize:][:maxPayload:maxPayload]
}

// commit publishes a record whose n bytes of payload are in place.
func (w *writer) commit(k kind, n int) {
	putWord(w.lane.ring[w.written%ringSize:], n<<8|int(k))
	w.written += uint64(recordSize(n))
	w.last = k
	raceRelease()
	w.lane.tail.store(uint32(w.written % ringSize))
}

// put publishes a record for which there is known to be room.
func (w *writer) put(k kind, prefix, data []byte) {
	b := w.payload()
	w.commit(k, copy(b, prefix)+copy(b[len(prefix):], data))
}

// putSegment publishes one without a payload, for which there is known to be room.
func (w *writer) putSegment(s *soft.Segment) {
	putDescriptor(w.payload(), s, false)
	w.commit(kindInline, descriptorSize)
}

const pooledSize = 2 * wordSize // the payload of a kindPooled

// putPooled publishes a reference to a run in the pool.
func (w *writer) putPooled(offset, n int) {
	b := w.payload()
	putWord(b, offset)
	putWord(b[wordSize:], n)
	w.commit(kindPooled, pooledSize)
}

// reader is the receiving end of a lane.
type reader struct {
	lane     *lane
	consumed uint64
	left     int // bytes of records known to follow
	taken    int // how much of the next record's run has been delivered
}

// refresh learns what the sender has written.
func (r *reader) refresh() (err error) {
	r.left, err = distance(r.consumed, &r.lane.tail)
	raceAcquire()
	return err
}

// peek returns the next record. The payload is still the peer's to change.
func (r *reader) peek() (kind, []byte, error) {
	b := r.lane.ring[r.consumed%ringSize:]
	v, ok := getWord(b)
	n := int(v >> 8)
	if !ok || n > maxPayload || recordSize(n) > r.left {
		return 0, nil, corrupt("record length")
	}
	return kind(v), b[wordSize:][:n:n], nil
}

// pass moves on from the record that peek returned.
func (r *reader) pass(payload []byte) {
	n := recordSize(len(payload))
	r.consumed += uint64(n)
	r.left -= n
	r.taken = 0
}

// skip also gives the record back to the sender.
func (r *reader) skip(payload []byte) {
	r.pass(payload)
	raceRelease()
	r.lane.head.store(uint32(r.consumed % ringSize))
}
