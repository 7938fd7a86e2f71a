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

// The hellos and a message's header are written out again here, so that a change to them shows.
const (
	requestHello = "wv mux?\x02\x00\x00\x00\x00"
	acceptHello  = "wv mux+\x02\x00\x00\x00\x00"
	headerSize   = 32
	// This is from an end that knows direct transfers.
	directAcceptHello = "wv mux+\x02\x00\x00\x00\x02"
)

// message returns one without frames.
func message(consumed uint64) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, consumed), make([]byte, headerSize-8)...)
}

// rawPeer is one end of a link, played by the test on a plain endpoint.
type rawPeer struct {
	*endpoint.Endpoint
	recvs []*irp.Request
}

const rawAddr = "raw:1"

// newRawPeer posts more receives than a link may use without a report. They share a buffer, which nothing reads.
func newRawPeer(ep *endpoint.Endpoint) *rawPeer {
	r, buf := &rawPeer{Endpoint: ep}, make([]byte, 64<<10)
	for range 64 {
		r.recvs = append(r.recvs, r.Recv(buf))
	}
	return r
}

// received counts the link's messages.
func (r *rawPeer) received() int {
	return slices.IndexFunc(r.recvs, func(req *irp.Request) bool { return result(req) != nil })
}

func (r *rawPeer) send(b []byte) {
	r.Send(b)
	synctest.Wait()
}

// rawClient has a link to the world's listener.
func (w *world) rawClient() *rawPeer {
	ep, err := w.plain().Dial(w.Context(), serverAddr, cm.Params{PrivateData: []byte(requestHello)})
	require.NoError(w, err)
	return newRawPeer(ep)
}

// callPlainServer has the world's client connect to a plain listener, and returns the request for the link.
func (w *world) callPlainServer() (request *endpoint.Endpoint, connect *irp.Request) {
	ln, err := w.plain().Listen(rawAddr)
	require.NoError(w, err)
	_, connect = w.call(w.client.Provider, rawAddr)
	request, err = ln.GetRequest(w.Context())
	require.NoError(w, err)
	return request, connect
}

// rawServer has a link from the world's client, on which a Connect is pending.
func (w *world) rawServer() (raw *rawPeer, connect *irp.Request) {
	request, connect := w.callPlainServer()
	raw = newRawPeer(request)
	w.succeed(raw.Accept(cm.Params{PrivateData: []byte(acceptHello)}))
	return raw, connect
}
