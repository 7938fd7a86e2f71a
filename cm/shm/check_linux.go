package shm

import (
	"hash/crc32"
	"sync"

	"github.com/wv/wv/internal/ddp"
)

// maxInline is the longest segment that a record holds, after its check.
const maxInline = maxPayload - wordSize

// scratch is memory that the peer cannot reach, in which to make or verify a check.
// It is pooled so that it costs an idle connection nothing.
type scratch [maxInline]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// headerCheck returns the checksum of all but the application's data in a segment, or
// in as much of its start as holds that.
func headerCheck(segment []byte) uint32 {
	if h, data, _ := ddp.Parse(segment); h.Op != ddp.OpReadRequest && h.Op != ddp.OpTerminate {
		segment = segment[:len(segment)-len(data)]
	}
	return crc32.Checksum(segment, castagnoli)
}
