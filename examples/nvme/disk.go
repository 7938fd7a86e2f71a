package main

import (
	"crypto/rand"
	"sync"
)

const (
	// maxNamespace is far below what NVMe allows, since Linux counts up to the id at every scan.
	maxNamespace  = 1 << 20
	allNamespaces = 0xffffffff
	blockSize     = 4096
)

// disk is the target's only namespace.
type disk struct {
	// Both names are random, so that a host which reconnects after a restart does not take this
	// disk for the one that had its data. Linux repeats its commands before it looks at guid,
	// but each of them carries the old id, and so fails.
	id   uint32
	guid [16]byte

	mu    sync.RWMutex
	bytes []byte
}

func newDisk(b []byte) *disk {
	d := &disk{bytes: b}
	_, _ = rand.Read(d.guid[:]) // which never fails
	d.id = 1 + le.Uint32(d.guid[:])%maxNamespace
	return d
}

func (d *disk) blocks() uint64 { return uint64(len(d.bytes) / blockSize) }

// describe fills in a namespace's data. The comments give the specification's names.
func (d *disk) describe(b []byte) {
	le.PutUint64(b, d.blocks())      // NSZE
	le.PutUint64(b[8:], d.blocks())  // NCAP
	le.PutUint64(b[16:], d.blocks()) // NUSE
	b[30] = 1                        // NMIC: controllers share it
	copy(b[104:], d.guid[:])         // NGUID
	b[130] = log2(blockSize)         // LBADS
}

// execute does an I/O command.
func (d *disk) execute(c *command, data []byte) status {
	op, first, count := c.opcode(), le.Uint64(c[40:]), uint64(le.Uint16(c[48:]))+1
	switch {
	case op != opFlush && op != opWrite && op != opRead:
		return invalidOpcode
	case op == opFlush && (c.namespace() == d.id || c.namespace() == allNamespaces):
		return success
	case c.namespace() != d.id:
		return invalidNamespace
	case first > d.blocks() || count > d.blocks()-first:
		return outOfRange
	case uint64(len(data)) != count*blockSize:
		return badDataLength
	case op == opWrite:
		d.mu.Lock()
		defer d.mu.Unlock()
		copy(d.bytes[first*blockSize:], data)
	default:
		d.mu.RLock()
		defer d.mu.RUnlock()
		copy(data, d.bytes[first*blockSize:])
	}
	return success
}
