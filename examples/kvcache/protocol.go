package main

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
)

// A call is two exchanges, and the server answers each message in order:
//
//	client                                       server
//	Send: put or get, size, key             ->   finds a slot, and grants it to this connection
//	                                        <-   Send: status, cm.Remote
//	Writes or Reads, Send with Invalidate   ->   publishes the value, or lets go of it
//	                                        <-   Send: status
//
// The last Send is empty. The key that it ends names the lease, and proves that the client can no
// longer touch the slot.
const (
	// depth is how many calls a connection may have under way, and so how many leases.
	depth = 8

	maxKey        = 250
	requestHeader = 1 + 8
	maxRequest    = requestHeader + maxKey
	replySize     = 1 + cm.RemoteSize
)

// handshake is both sides' part. A call learns of a loss from its missing reply.
var handshake = cm.Params{PrivateData: []byte("kvcache 1"), AllowDiscard: true}

type op byte

const (
	opPut op = 1 + iota
	opGet
)

type request struct {
	op   op
	size uint64 // of the value, or of the room for it
	key  string
}

func (r request) marshal() []byte {
	return append(binary.BigEndian.AppendUint64([]byte{byte(r.op)}, r.size), r.key...)
}

var errProtocol = errors.New("the peer does not keep to kvcache's protocol")

func parseRequest(b []byte) (request, error) {
	if len(b) < requestHeader || op(b[0]) != opPut && op(b[0]) != opGet {
		return request{}, errProtocol
	}
	return request{op(b[0]), binary.BigEndian.Uint64(b[1:]), string(b[requestHeader:])}, nil
}

// Refusal is an answer of the server's. It leaves the connection as it was.
type Refusal byte

// The refusals are also the statuses on the wire, where 0 is success.
const (
	ErrNotFound Refusal = 1 + iota
	ErrSize
	ErrNoRoom
	ErrFull
)

func (r Refusal) Error() string {
	switch r {
	case ErrNotFound:
		return "no value has that key"
	case ErrSize:
		return "the value is empty, or longer than the server's slots"
	case ErrNoRoom:
		return "the value is longer than the room for it"
	case ErrFull:
		return "all of the server's slots are on lease"
	}
	return fmt.Sprint("refused with status ", byte(r))
}

// reply has the zero Remote unless it gives a lease.
func reply(status Refusal, lease cm.Remote) []byte {
	b, _ := lease.AppendBinary([]byte{byte(status)}) // never fails
	return b
}

func parseReply(b []byte) (lease cm.Remote, err error) {
	if len(b) != replySize {
		return lease, errProtocol
	}
	if b[0] != 0 {
		return lease, Refusal(b[0])
	}
	err = lease.UnmarshalBinary(b[1:])
	return lease, err
}
