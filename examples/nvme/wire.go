package main

import (
	"bytes"
	"encoding/binary"

	"github.com/wv/wv/cm"
)

// le is the byte order of all of NVMe's integers.
var le = binary.LittleEndian

const (
	commandSize    = 64
	completionSize = 16
	maxInCapsule   = 4096 // data that may follow a command in its Send
	capsuleSize    = commandSize + maxInCapsule
	maxTransfer    = 1 << 20 // of one I/O command
	maxAdminData   = 4096
	maxDepth       = 128 // commands in flight on one queue
	maxIOQueues    = 8   // of one controller
	maxNQN         = 223
)

// request is the private data with which a host asks for a queue.
type request struct {
	id    uint16 // 0 is the admin queue
	depth int
}

// rejection is the reason in a Reject's private data.
type rejection uint16

const (
	accepted rejection = iota
	badRequestLength
	badRequestFormat
	badQueueID
	badSendDepth
	badReceiveDepth
	noResources
)

// parseRequest takes more than its 32 bytes, since RoCE and InfiniBand pad private data.
func parseRequest(b []byte) (request, rejection) {
	if len(b) < 32 {
		return request{}, badRequestLength
	}
	r := request{id: le.Uint16(b[2:]), depth: int(le.Uint16(b[6:])) + 1}
	switch {
	case le.Uint16(b) != 0:
		return request{}, badRequestFormat
	case r.id > maxIOQueues:
		return request{}, badQueueID
	case r.depth < 2 || r.depth > maxDepth:
		return request{}, badSendDepth
	case le.Uint16(b[4:]) == 0:
		return request{}, badReceiveDepth
	}
	return r, accepted
}

func (r request) acceptData() []byte {
	b := make([]byte, 32)
	le.PutUint16(b[2:], uint16(r.depth))
	return b
}

func (r rejection) rejectData() []byte { return le.AppendUint16([]byte{0, 0}, uint16(r)) }

// command is the start of a capsule, which is what one Send holds.
type command [commandSize]byte

const (
	opFlush       = 0x00 // on an I/O queue
	opWrite       = 0x01
	opRead        = 0x02
	opGetLogPage  = 0x02 // on the admin queue
	opIdentify    = 0x06
	opSetFeatures = 0x09
	opGetFeatures = 0x0a
	opAsyncEvent  = 0x0c
	opKeepAlive   = 0x18
	opFabrics     = 0x7f // on either, with one of these types:

	propertySet = 0x00
	connect     = 0x01
	propertyGet = 0x04
)

func (c *command) opcode() byte      { return c[0] }
func (c *command) id() uint16        { return le.Uint16(c[2:]) }
func (c *command) fabricsType() byte { return c[4] }
func (c *command) namespace() uint32 { return le.Uint32(c[4:]) }

// word returns what the specification calls CDWn.
func (c *command) word(n int) uint32 { return le.Uint32(c[4*n:]) }

// The ways that a command's data can go.
const (
	noData = iota
	fromHost
	toHost
)

// direction is in the low bits of every opcode.
func (c *command) direction() byte {
	if c.opcode() == opFabrics {
		return c.fabricsType() & 3
	}
	return c.opcode() & 3
}

// The types of data descriptor.
const (
	inCapsule       = 0x01
	keyed           = 0x40
	keyedInvalidate = 0x4f // the completion should also end the key

	usesDescriptor = 0x40 // a command's flags, which then ask for nothing else
)

// descriptor says where a command's data is. If it has any, one of the first two fields is set.
type descriptor struct {
	inCapsule  []byte
	remote     cm.Remote
	invalidate bool
}

// descriptor checks the command's against the bytes that followed it, and the room that there is for its data.
func (c *command) descriptor(following []byte, room int) (descriptor, status) {
	if c[1] != usesDescriptor {
		return descriptor{}, invalidField
	}
	var d descriptor
	var length uint64
	switch addr := le.Uint64(c[24:]); c[39] {
	case keyed, keyedInvalidate:
		length = uint64(c.word(8) & 0xffffff)
		d.remote = cm.Remote{Addr: addr, Len: length, Key: le.Uint32(c[35:])}
		d.invalidate = c[39] == keyedInvalidate && length > 0
		if addr+length < addr {
			return descriptor{}, invalidField
		}
	case inCapsule:
		length = uint64(c.word(8))
		switch {
		case c.direction() == toHost:
			return descriptor{}, badDescriptorType
		case addr > uint64(len(following)):
			return descriptor{}, badDataOffset
		case length > uint64(len(following))-addr:
			return descriptor{}, badDataLength
		}
		d.inCapsule = following[addr : addr+length]
	default:
		return descriptor{}, badDescriptorType
	}
	if length > uint64(room) || length > 0 && c.direction() == noData {
		return descriptor{}, badDataLength
	}
	return d, success
}

// status is a command's outcome.
type status uint16

// Each failure has bit 14 set, which tells the host not to try again.
const (
	success           status = 0
	invalidOpcode     status = 0x4001
	invalidField      status = 0x4002
	invalidNamespace  status = 0x400b
	outOfSequence     status = 0x400c
	badDataLength     status = 0x400f
	badDescriptorType status = 0x4011
	badDataOffset     status = 0x4016
	outOfRange        status = 0x4080
	invalidLogPage    status = 0x4109
	badConnectFormat  status = 0x4180
	badConnectField   status = 0x4182
)

// completion answers a command.
type completion struct {
	result               uint64
	head, queue, command uint16
	status               status
}

func (c completion) put(b []byte) {
	le.PutUint64(b, c.result)
	le.PutUint16(b[8:], c.head)
	le.PutUint16(b[10:], c.queue)
	le.PutUint16(b[12:], c.command)
	le.PutUint16(b[14:], uint16(c.status)<<1)
}

// connectData is what comes with a Connect command.
type connectData struct {
	host       host
	controller uint16
	subsystem  string
}

type host struct {
	id  [16]byte
	nqn string
}

const connectDataSize = 1024

func parseConnectData(b []byte) (connectData, status) {
	if len(b) != connectDataSize {
		return connectData{}, badDataLength
	}
	return connectData{host{[16]byte(b), cString(b[512:768])}, le.Uint16(b[16:]), cString(b[256:512])}, success
}

func cString(b []byte) string {
	text, _, _ := bytes.Cut(b, []byte{0})
	return string(text)
}
