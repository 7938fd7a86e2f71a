package main

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
)

// Each call has an endpoint of its own:
//
//	client                                   node
//	grants its buffer to the endpoint
//	Connect: put or get, grant, key     ->   finds the value's slot in its arena, and accepts
//	                                    <-   Reads the value from the grant, or Writes it there
//	                                    <-   Send: status, length
//	Free                                     Free
//
// Either side gives up with Free, which ends the grant and touches no other call. The arena has no
// key, so a client can't reach it at all. Both ends of a transfer are in regions, so an RDMA device
// can move the value without a copy.
const (
	version = 2
	maxKey  = 250

	// A request is the version, the op, the length of the key, the grant and the key.
	requestHeader = 3 + cm.RemoteSize
	// A reply is the status, and the length of the value.
	replySize = 1 + 8
)

// handshake is either side's part. With AllowDiscard, the reply to a caller who has given up is no lost data.
func handshake(data []byte) cm.Params { return cm.Params{PrivateData: data, AllowDiscard: true} }

type op byte

const (
	opPut op = 1 + iota
	opGet
)

type request struct {
	op     op
	buffer cm.Remote // the client's value, or its room for one
	key    string
}

func (r request) marshal() []byte {
	b, _ := r.buffer.AppendBinary([]byte{version, byte(r.op), byte(len(r.key))}) // never fails
	return append(b, r.key...)
}

var errProtocol = errors.New("the peer does not keep to version 2 of kvcache's protocol")

func parseRequest(b []byte) (r request, err error) {
	if len(b) < requestHeader || b[0] != version || len(b) < requestHeader+int(b[2]) {
		return r, errProtocol
	}
	r.op, r.key = op(b[1]), string(b[requestHeader:][:b[2]])
	if r.op != opPut && r.op != opGet {
		return r, errProtocol
	}
	err = r.buffer.UnmarshalBinary(b[3:requestHeader])
	return r, err
}

// Status is a node's answer to a call that it could not carry out. On the wire, 0 is success.
type Status byte

// The statuses.
const (
	ErrNotFound Status = 1 + iota
	ErrSize
	ErrNoRoom
)

func (s Status) Error() string {
	switch s {
	case ErrNotFound:
		return "no value has that key"
	case ErrSize:
		return "the value is empty, or longer than the node's slots"
	case ErrNoRoom:
		return "the value is longer than the room for it"
	}
	return fmt.Sprint("the node has answered with status ", byte(s))
}

func reply(status Status, length int) []byte {
	return binary.BigEndian.AppendUint64([]byte{byte(status)}, uint64(length))
}

// parseReply returns the length of the value, which fits in room.
func parseReply(b []byte, room int) (int, error) {
	if len(b) != replySize {
		return 0, errProtocol
	}
	if b[0] != 0 {
		return 0, Status(b[0])
	}
	length := binary.BigEndian.Uint64(b[1:])
	if length > uint64(room) {
		return 0, errProtocol
	}
	return int(length), nil
}
