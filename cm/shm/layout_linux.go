package shm

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/wv/wv/cm"
)

// This file is the layout of a link's segment: a header, then the slabs. Any change
// to it, to the records or to the signals needs a new version.
//
// The peer can write anywhere in the segment at any time. So each value is read once
// and then checked, and what this side needs to remember it keeps in its own memory.
const version = 3

// side indexes the halves of the layout, each by the side that sends through it.
type side uint8

const (
	client side = iota
	server
)

func (s side) other() side { return s ^ 1 }

const (
	headerSize = int(unsafe.Sizeof(header{}))
	slabSize   = int(unsafe.Sizeof(slab{}))

	maxPrivateData = 512
	maxPayload     = 552 // of one record: a request's addresses and private data, rounded up
	ringSize       = 1296

	chunkSize  = 64 << 10
	poolChunks = 1024
	poolSize   = poolChunks * chunkSize
)

// header is what a link's connections share.
type header struct {
	retired line    // 1 once the listener has closed
	tops    [2]line // of the mailboxes
	_       [4096 - 3*unsafe.Sizeof(line{})]byte
	pools   [2][poolSize]byte
}

// line keeps a word on a cache line of its own.
type line struct {
	word
	_ [56]byte
}

// slab is one connection: a page.
type slab [2]lane

// lane is one direction of a connection.
type lane struct {
	tail    word // where the sender's next record will start
	signals atomic.Uint64
	next    word // the mailbox's next slab
	_       [40]byte
	head    line // where the receiver's next record starts
	// The receiver's wishes, which seldom change. A wrong one harms only that side.
	full   atomic.Uint32 // it holds enough early messages
	polled atomic.Uint32 // it looks at the rings by itself, and needs no signalReady
	_      [56]byte
	// A record that starts near the ring's end runs on past it, so none is ever split.
	ring [ringSize + wordSize + maxPayload]byte
}

func headerOf(b []byte) *header { return (*header)(unsafe.Pointer(&b[:headerSize][0])) }

func slabsOf(b []byte) []slab { return unsafe.Slice((*slab)(unsafe.Pointer(&b[0])), len(b)/slabSize) }

// word is a 32-bit value beside its check, so that stray bytes are noticed instead of
// being taken for a wrong but possible value. Zeroed memory holds 0.
type word struct{ bits atomic.Uint64 }

const wordSize = 8

func seal(v uint32) uint64 { return uint64(v*0x9e3779b1)<<32 | uint64(v) }

func unseal(bits uint64) (v uint32, ok bool) { return uint32(bits), seal(uint32(bits)) == bits }

func (w *word) load() (v uint32, ok bool) { return unseal(w.bits.Load()) }

func (w *word) store(v uint32) { w.bits.Store(seal(v)) }

// corrupt returns the error that ends a link whose memory makes no sense.
func corrupt(what string) error {
	return fmt.Errorf("%w: bad %s in shared memory", cm.ErrProtocol, what)
}
