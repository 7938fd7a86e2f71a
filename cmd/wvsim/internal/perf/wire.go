package perf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/wv/wv/cm"
)

// The two marks differ, so that a server which only echoes private data is found out.
const (
	requestMark = "wv perf?"
	offerMark   = "wv perf!"
	version     = 1
)

// request is the private data of a control connection. It fits InfiniBand's 56 bytes.
type request struct {
	Version                             uint8
	Op                                  Op
	Stream, Batched                     bool
	Size, Connections, InFlight, Pieces int32
	// Sublistener is the number of the sublistener on the server's port to which the test's connections
	// will go. A client that knows of no sublisteners leaves it out, and gets a port for the test.
	Sublistener uint64
}

// offer is the private data with which a server accepts a request.
type offer struct {
	// Port is where the test's connections go, or 0 if the server has a sublistener for them.
	Port uint16
	// Credits is how many messages a stream may send beyond its latest meter.Receipt. It is 0
	// if the transport pushes back by itself.
	Credits uint32
	// Memory has Size bytes for each connection to write or read.
	Memory cm.Remote
}

// IsRequest reports whether private data is that of a client for [Server.Serve].
func IsRequest(data []byte) bool { return bytes.HasPrefix(data, []byte(requestMark)) }

func encodeRequest(t Test, number uint64) []byte {
	return encode(requestMark, request{version, t.Op, t.Stream, t.Batched, int32(t.Size), int32(t.Connections), int32(t.InFlight), int32(t.Pieces), number})
}

func decodeRequest(data []byte) (_ Test, number uint64, _ error) {
	var none [8]byte
	r, ok := decode[request](requestMark, slices.Concat(data, none[:]))
	if !ok || r.Version != version {
		return Test{}, 0, errors.New("the client is another version of wvsim")
	}
	t := Test{
		Op: r.Op, Stream: r.Stream, Batched: r.Batched,
		Size: int(r.Size), Connections: int(r.Connections), InFlight: int(r.InFlight), Pieces: int(r.Pieces),
	}
	return t, r.Sublistener, t.check()
}

func encode[T request | offer](mark string, value T) []byte {
	data, _ := binary.Append([]byte(mark), binary.BigEndian, value) // Both types have a fixed size.
	return data
}

// decode ignores what follows the value, since some transports pad private data.
func decode[T request | offer](mark string, data []byte) (value T, ok bool) {
	data, marked := bytes.CutPrefix(data, []byte(mark))
	_, err := binary.Decode(data, binary.BigEndian, &value)
	return value, marked && err == nil
}
