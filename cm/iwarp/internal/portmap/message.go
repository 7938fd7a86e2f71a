// Package portmap speaks the protocol of the iWARP port mapper, Linux's iwpmd.
//
// A NIC shares its address with the host's TCP, so its listener has another port than the one
// that its program asked for. Before each connection, the client asks the server's host for that
// port in a datagram. The answer is an accept or a reject, and the client acknowledges an accept.
package portmap

import (
	"encoding/binary"
	"net/netip"
)

// Port is the protocol's UDP port. Tests change it.
var Port uint16 = 3935

type kind uint8

const (
	request kind = iota
	accept
	ack
	reject
)

// A message is laid out like this, in big-endian order. An IPv4 address takes the first 4 bytes of
// its field.
//
//	0   version (2 bits, 0), kind (2 bits), IP version (4 bits); a time, which is unused
//	2   the client's mapped port, the server's port, the client's port
//	8   a handle, which the answer repeats
//	16  the client's address, the server's address
//	48  only in a request: the client's mapped address
const messageSize, requestSize = 48, 64

// message leaves out the client's mapped address and port, which for wv are its own.
type message struct {
	kind           kind
	handle         uint64
	client, server netip.AddrPort // of one family
}

func (m message) marshal() []byte {
	b := make([]byte, requestSize)
	b[0] = byte(m.kind)<<4 | 6
	if m.server.Addr().Is4() {
		b[0] = byte(m.kind)<<4 | 4
	}
	binary.BigEndian.PutUint16(b[4:], m.server.Port())
	binary.BigEndian.PutUint16(b[6:], m.client.Port())
	binary.BigEndian.PutUint64(b[8:], m.handle)
	copy(b[16:], m.client.Addr().AsSlice())
	copy(b[32:], m.server.Addr().AsSlice())
	if m.kind != request {
		return b[:messageSize]
	}
	copy(b[2:], b[6:8])
	copy(b[48:], b[16:32])
	return b
}

func parse(b []byte) (m message, ok bool) {
	if len(b) < messageSize || b[0]>>6 != 0 {
		return m, false
	}
	var size int
	switch b[0] & 0xf {
	case 4:
		size = 4
	case 6:
		size = 16
	default:
		return m, false
	}
	client, _ := netip.AddrFromSlice(b[16:][:size])
	server, _ := netip.AddrFromSlice(b[32:][:size])
	return message{
		kind:   kind(b[0] >> 4),
		handle: binary.BigEndian.Uint64(b[8:]),
		client: netip.AddrPortFrom(client, binary.BigEndian.Uint16(b[6:])),
		server: netip.AddrPortFrom(server, binary.BigEndian.Uint16(b[4:])),
	}, true
}
