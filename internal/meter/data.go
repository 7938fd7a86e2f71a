package meter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// LastMark is the first byte of a stream's last message, and of no other.
const LastMark = 0

// ErrCorrupt fails a measurement whose data is wrong.
var ErrCorrupt = errors.New("the data that arrived is not the data that was sent")

// Fill writes a pattern that has no zero byte, and so no LastMark. Its period is a prime,
// so that bytes which land at the wrong offset are likely to differ.
func Fill(b []byte, seed int) {
	const period = 251
	for i := range min(len(b), period) {
		b[i] = byte((seed+i)%period + 1)
	}
	for done := period; done < len(b); done *= 2 {
		copy(b[done:], b[:done])
	}
}

// ReceiptSize is the length of an encoded [Receipt].
const ReceiptSize = 20

// Receipt is what the receiver of a stream has taken since the connection was made. It
// answers the last message, and also returns credits.
type Receipt struct {
	Messages uint64
	bytes    uint64
	lastSum  uint32 // of the latest message that had the LastMark
}

// Add counts a message, and reports whether the sender is owed the receipt.
func (r *Receipt) Add(message []byte, credits uint32) (due bool) {
	r.Messages++
	r.bytes += uint64(len(message))
	if len(message) > 0 && message[0] == LastMark {
		r.lastSum = crc32.ChecksumIEEE(message)
		return true
	}
	return credits > 0 && r.Messages%uint64(max(credits/2, 1)) == 0
}

// Confirm checks that the receipt is for that many messages like last.
func (r Receipt) Confirm(messages uint64, last []byte) error {
	if bytes := messages * uint64(len(last)); r.Messages != messages || r.bytes != bytes {
		return fmt.Errorf("the server took %d bytes in %d messages, want %d in %d", r.bytes, r.Messages, bytes, messages)
	}
	if r.lastSum != crc32.ChecksumIEEE(last) {
		return ErrCorrupt
	}
	return nil
}

// Put encodes the receipt in b, and returns the bytes that it used.
func (r Receipt) Put(b []byte) []byte {
	binary.BigEndian.PutUint64(b, r.Messages)
	binary.BigEndian.PutUint64(b[8:], r.bytes)
	binary.BigEndian.PutUint32(b[16:], r.lastSum)
	return b[:ReceiptSize]
}

// ParseReceipt decodes what [Receipt.Put] has encoded.
func ParseReceipt(b []byte) Receipt {
	return Receipt{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:]), binary.BigEndian.Uint32(b[16:])}
}
