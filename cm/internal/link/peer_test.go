package link

import (
	"context"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/endpoint"
)

// rawFrame is a frame as a test writes it. Its payload is zeros.
type rawFrame struct {
	kind        kind
	flags       flags
	number      uint32
	key, size   uint32
	offset      uint64
	payload     int
	ackedBeyond uint32 // is added to the peer's acknowledgement
}

// rawPeer is one end of a link, played by the test.
type rawPeer struct {
	w           *world
	wire        *mockWire
	listens     bool
	last        uint32 // the newest connection's number
	sent, taken uint64
}

// rawClient has a link to the world's listener.
func (w *world) rawClient() *rawPeer {
	wire, err := w.net.Dial(w.ctx, Target{Addr: serverAddr})
	require.NoError(w, err)
	return &rawPeer{w: w, wire: wire.(*mockWire)}
}

// rawServer gets its link from the world's client, with the first connection.
func (w *world) rawServer() *rawPeer {
	r := &rawPeer{w: w, listens: true}
	_, err := w.net.Listen(otherAddr, r)
	require.NoError(w, err)
	return r
}

// Take implements [Door], and leaves all clients but the first waiting.
func (r *rawPeer) Take(_ net.Addr, answer Answer) {
	if r.wire == nil {
		wire, _ := answer(context.Background(), func() error { return nil })
		r.wire = wire.(*mockWire)
	}
}

func (*rawPeer) Dropped(net.Addr, error) {}

func (*rawPeer) Plain(*net.TCPConn, []byte) bool { return false }
func (*rawPeer) Fail(error)                      {}

// connect returns the other end of a new connection on the link.
func (r *rawPeer) connect() *endpoint.Endpoint {
	r.last++
	if !r.listens {
		r.send(rawFrame{kind: kindRequest, number: r.last})
		return r.w.accept()
	}
	ep, err := r.w.client.NewEndpoint()
	require.NoError(r.w, err)
	r.w.joinPool(ep)
	connect := ep.Connect(otherAddr, noData)
	synctest.Wait()
	r.send(rawFrame{kind: kindAccept, number: r.last})
	r.w.succeed(connect)
	return ep
}

// seal returns the bytes of the next frames.
func (r *rawPeer) seal(frames ...rawFrame) (b []byte) {
	for _, f := range frames {
		room := make([]byte, frameSize(f.payload))
		extra := f.size
		if f.payload > 0 {
			extra = payloadCRC(room[HeaderSize:][:f.payload])
		}
		h := header{firstWord(f.kind, f.flags, f.payload, f.number), f.offset, uint64(f.key) | uint64(extra)<<32}
		h.put(room, r.sent, uint32(r.taken)+f.ackedBeyond)
		b, r.sent = append(b, room...), r.sent+uint64(len(room))
	}
	return b
}

func (r *rawPeer) send(frames ...rawFrame) { r.sendBytes(r.seal(frames...)) }

func (r *rawPeer) sendBytes(b []byte) {
	for taken := -1; len(b) > 0 && taken != 0; b = b[taken:] {
		taken = r.wire.write(b)
		synctest.Wait()
	}
}

// receive takes in at most that many of the frames that have come. The next that it sends acknowledge them.
func (r *rawPeer) receive(most int) (frames []frame) {
	synctest.Wait()
	_, _ = r.wire.Input(len(r.wire.input)+1, nil)
	for in := r.wire.input; len(in) >= HeaderSize && len(frames) < most; in = r.wire.input {
		var f frame
		require.True(r.w, f.getHeader(in, r.taken))
		size := frameSize(f.length)
		if len(in) < size {
			break
		}
		r.wire.Consume(size)
		frames, r.taken = append(frames, f), r.taken+uint64(size)
	}
	return frames
}

func (r *rawPeer) close() {
	_, _ = r.wire.Close()
	synctest.Wait()
}

const (
	kindWrite, kindReadResponse    = kind(soft.Write), kind(soft.ReadResponse)
	kindAtomic, kindAtomicResponse = kind(soft.AtomicRequest), kind(soft.AtomicResponse)
)

// eachRawPeer runs test on a link with one connection, whose peer is the client and then the
// server. A second link, with the same provider at one end, must come through unharmed.
func eachRawPeer(t *testing.T, test func(w *world, raw *rawPeer, victim *endpoint.Endpoint)) {
	for _, newPeer := range []func(*world) *rawPeer{(*world).rawClient, (*world).rawServer} {
		inWorld(t, setting{}, func(w *world) {
			active, passive := w.connect()
			raw := newPeer(w)
			test(w, raw, raw.connect())
			raw.close()
			w.works(active, passive)
		})
	}
}
