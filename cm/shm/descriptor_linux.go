package shm

import (
	"encoding/binary"

	"github.com/wv/wv/cm/internal/soft"
)

// A run is segments, one after the other. Each is a descriptor, and then its payload, padded
// to whole words. A descriptor has three words:
//
//	offset
//	key, size     the size is that of the payload, or what a Read Request asks for
//	kind, flags, fault, checksum
const (
	descriptorSize = 3 * wordSize
	cacheLine      = 64

	flagLast = 1 << 8
	// With flagAligned, the payload starts on a cache line of the run, where a copy is faster.
	flagAligned = 1 << 9
	minAligned  = 1024

	flagImmediate   = 1 << 10
	flagInvalidates = 1 << 11
)

// roundUp takes a unit that is a power of two.
func roundUp(n, unit int) int { return (n + unit - 1) &^ (unit - 1) }

// checksum lets stray bytes be noticed, instead of being taken for a wrong but possible descriptor.
// Zeroed memory does not pass.
func checksum(first, second uint64, third uint32) uint32 {
	const odd = 0x9e3779b97f4a7c15
	mix := func(sum, word uint64) uint64 {
		sum = (sum ^ word) * odd
		return sum ^ sum>>32
	}
	return uint32(mix(mix(mix(odd, first), second), uint64(third)))
}

func putDescriptor(b []byte, s *soft.Segment, aligned bool) {
	second := uint64(s.Key) | uint64(s.Size+uint32(len(s.Payload)))<<32
	third := uint32(s.Kind) | uint32(s.Fault)<<16
	if s.Last {
		third |= flagLast
	}
	if s.Immediate {
		third |= flagImmediate
	}
	if s.Invalidates {
		third |= flagInvalidates
	}
	if aligned {
		third |= flagAligned
	}
	b = b[:descriptorSize]
	binary.LittleEndian.PutUint64(b, s.Offset)
	binary.LittleEndian.PutUint64(b[wordSize:], second)
	binary.LittleEndian.PutUint64(b[2*wordSize:], uint64(third)|uint64(checksum(s.Offset, second, third))<<32)
}

// payloadAt returns where the payload starts, for a descriptor at that place of its run.
func payloadAt(at int, aligned bool) int {
	if aligned {
		return roundUp(at+descriptorSize, cacheLine)
	}
	return at + descriptorSize
}

// getSegment sets s to the segment at that place of a run, and returns the place of the next.
// It reads each word once. The payload is still the peer's to change.
func getSegment(s *soft.Segment, run []byte, at int) (next int, err error) {
	if at > len(run)-descriptorSize {
		return 0, corrupt("segment length")
	}
	b := run[at:][:descriptorSize]
	first, second, last := binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[wordSize:]), binary.LittleEndian.Uint64(b[2*wordSize:])
	third, size := uint32(last), uint32(second>>32)
	*s = soft.Segment{Kind: soft.Kind(third), Last: third&flagLast != 0, Fault: soft.Fault(third >> 16), Key: uint32(second), Offset: first}
	s.Immediate, s.Invalidates = third&flagImmediate != 0, third&flagInvalidates != 0
	start := payloadAt(at, third&flagAligned != 0)
	switch {
	case uint32(last>>32) != checksum(first, second, third) || s.Kind > soft.EndAsking:
		return 0, corrupt("segment header")
	case !s.Kind.HasPayload():
		s.Size, s.SinkKey = size, soft.SinkKey
		return start, nil
	case start > len(run) || uint64(size) > uint64(len(run)-start):
		return 0, corrupt("segment length")
	}
	s.Payload = run[start:][:size]
	return roundUp(start+int(size), wordSize), nil
}
