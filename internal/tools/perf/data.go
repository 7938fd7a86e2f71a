package perf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// lastMark is the first byte of a stream's last message, and of no other.
const lastMark = 0

var errCorrupt = errors.New("the data that arrived is not the data that was sent")

// fill writes a pattern that has no zero byte, and so no lastMark. Its period is a prime,
// so that bytes which land at the wrong offset are likely to differ.
func fill(b []byte, seed int) {
	const period = 251
	for i := range min(len(b), period) {
		b[i] = byte((seed+i)%period + 1)
	}
	for done := period; done < len(b); done *= 2 {
		copy(b[done:], b[:done])
	}
}

// part returns the i'th of b's parts of size bytes.
func part(b []byte, i, size int) []byte { return b[i*size:][:size:size] }

const receiptSize = 20

// receipt is what the receiver of a stream has taken since the connection was made. It
// answers the last message, and also returns credits.
type receipt struct {
	messages, bytes uint64
	lastSum         uint32 // of the latest message that had the lastMark
}

// add counts a message, and reports whether the sender is owed the receipt.
func (r *receipt) add(message []byte, credits uint32) (due bool) {
	r.messages++
	r.bytes += uint64(len(message))
	if len(message) > 0 && message[0] == lastMark {
		r.lastSum = crc32.ChecksumIEEE(message)
		return true
	}
	return credits > 0 && r.messages%uint64(max(credits/2, 1)) == 0
}

// confirm checks that the receipt is for that many messages like last.
func (r receipt) confirm(messages uint64, last []byte) error {
	if bytes := messages * uint64(len(last)); r.messages != messages || r.bytes != bytes {
		return fmt.Errorf("the server took %d bytes in %d messages, want %d in %d", r.bytes, r.messages, bytes, messages)
	}
	if r.lastSum != crc32.ChecksumIEEE(last) {
		return errCorrupt
	}
	return nil
}

// put encodes the receipt in b, and returns the bytes that it used.
func (r receipt) put(b []byte) []byte {
	binary.BigEndian.PutUint64(b, r.messages)
	binary.BigEndian.PutUint64(b[8:], r.bytes)
	binary.BigEndian.PutUint32(b[16:], r.lastSum)
	return b[:receiptSize]
}

func parseReceipt(b []byte) receipt {
	return receipt{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:]), binary.BigEndian.Uint32(b[16:])}
}
