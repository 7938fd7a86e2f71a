package main

import (
	"crypto/rand"
	"sync"
)

const (
	namespaceID   = 1
	allNamespaces = 0xffffffff
	blockSize     = 4096
)

// disk is the target's only namespace.
type disk struct {
	// guid is new in each run, so that a host which reconnects can tell that its data is gone.
	guid [16]byte

	mu    sync.RWMutex
	bytes []byte
}

func newDisk(b []byte) *disk {
	d := &disk{bytes: b}
	_, _ = rand.Read(d.guid[:]) // which never fails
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
	case op == opFlush && (c.namespace() == namespaceID || c.namespace() == allNamespaces):
		return success
	case c.namespace() != namespaceID:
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
