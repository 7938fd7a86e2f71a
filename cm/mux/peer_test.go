package mux_test

import (
	"encoding/binary"
	"slices"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// The wire format is written out again here, so that a change to it shows.
const (
	requestHello = "wv mux?\x01"
	acceptHello  = "wv mux+\x01\x00\x00\x01\x00"

	send, write, readResponse, atomicRequest, atomicResponse = 0, 1, 2, 3, 4
	readRequest, terminate, status, end, endAsking           = 5, 6, 7, 8, 9
	request, accept, reject, refuse, credit, retire          = 16, 17, 18, 19, 20, 21
)

type frame struct {
	kind, last     byte
	number, offset uint64
	key, size      uint32
	payload        int // zeros
}

func message(acked uint64, frames ...frame) []byte {
	b := binary.BigEndian.AppendUint64(nil, acked)
	for _, f := range frames {
		b = binary.BigEndian.AppendUint32(append(b, f.kind, f.last, 0, 0), uint32(f.payload))
		b = binary.BigEndian.AppendUint64(b, f.number)
		b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, f.key), f.size)
		b = append(binary.BigEndian.AppendUint64(b, f.offset), make([]byte, f.payload)...)
	}
	return b
}

// rawPeer is one end of a link, played by the test on a plain endpoint.
type rawPeer struct {
	*endpoint.Endpoint
	w        *world
	listener *endpoint.Listener
	last     uint64
	recvs    []*irp.Request
}

const rawAddr = "raw:1"

// postReceives posts more than a link may use without an acknowledgement. They share a buffer,
// which nothing reads.
func (r *rawPeer) postReceives() {
	buf := make([]byte, 64<<10)
	for range 64 {
		r.recvs = append(r.recvs, r.Recv(buf))
	}
}

// received counts the link's messages.
func (r *rawPeer) received() int {
	return slices.IndexFunc(r.recvs, func(req *irp.Request) bool { return result(req) != nil })
}

// rawClient has a link to the world's listener.
func (w *world) rawClient() *rawPeer {
	ep, err := w.plain().Dial(w.Context(), serverAddr, cm.Params{PrivateData: []byte(requestHello)})
	require.NoError(w, err)
	r := &rawPeer{Endpoint: ep, w: w}
	r.postReceives()
	return r
}

// rawServer gets its link with the first call.
func (w *world) rawServer() *rawPeer {
	ln, err := w.plain().Listen(rawAddr)
	require.NoError(w, err)
	return &rawPeer{w: w, listener: ln}
}

// take returns the next request for a link.
func (r *rawPeer) take() *endpoint.Endpoint {
	ep, err := r.listener.GetRequest(r.w.Context())
	require.NoError(r.w, err)
	return ep
}

// connect returns the other end of a new connection on the link.
func (r *rawPeer) connect() *endpoint.Endpoint {
	r.last++
	if r.listener == nil {
		r.send(frame{kind: request, number: r.last})
		return r.w.accept()
	}
	ep, connect := r.w.call(r.w.client.Provider, rawAddr)
	if r.Endpoint == nil {
		r.Endpoint = r.take()
		r.postReceives()
		r.w.succeed(r.Accept(cm.Params{PrivateData: []byte(acceptHello)}))
	}
	r.send(frame{kind: accept, number: r.last})
	r.w.succeed(connect)
	return ep
}

func (r *rawPeer) send(frames ...frame) { r.sendBytes(message(0, frames...)) }

func (r *rawPeer) sendBytes(b []byte) {
	r.Send(b)
	synctest.Wait()
}
