package link

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// badFrames are for a link whose connection 1 is established.
var badFrames = map[string][]rawFrame{
	"acknowledgement":       {{kind: kindAck, ackedBeyond: 1 << 20}},
	"length":                {{kind: kindWrite, number: 1, payload: MaxPayload + 1}},
	"a connection's kind":   {{kind: kindInvite + 1, number: 1}},
	"the link's kind":       {{kind: kindResume}},
	"another wire's mark":   {{kind: kind(soft.Status), number: 1}},
	"no connection":         {{kind: kindWrite}},
	"unknown connection":    {{kind: kindWrite, number: 2}},
	"long private data":     {{kind: kindRequest, number: 2, payload: 509}},
	"port":                  {{kind: kindRequest, number: 2, key: 1 << 16}},
	"request out of turn":   {{kind: kindRequest, number: 3}},
	"request again":         {{kind: kindRequest, number: 1}},
	"second answer":         {{kind: kindAccept, number: 1}},
	"data before Accept":    {{kind: kindRequest, number: 2}, {kind: kindSend, number: 2}},
	"too much credit":       {{kind: kindCredit, number: 1, key: maxWindow}},
	"too much link credit":  {{kind: kindLinkCredit, key: maxLinkWindow + 1}},
	"too much returned":     {{kind: kindReturn, key: firstLinkWindow + 1}},
	"offer's length":        {{kind: kindOffer, number: 1}},
	"no invitation":         {{kind: kindSend, flags: flagInvited, number: 1}},
	"second end of stream":  {{kind: kindFinish, number: 1}, {kind: kindFinish, number: 1}},
	"retirements":           {{kind: kindRetire, key: 1}, {kind: kindRetire, key: 1}},
	"beyond the credit":     {{kind: kindSend, number: 1, payload: 1}, {kind: kindSend, number: 1, offset: 1, payload: firstWindow}},
	"empty ones, beyond it": slices.Repeat([]rawFrame{{kind: kindSend, flags: flagLast, number: 1}}, firstWindow/HeaderSize+1),
}

func (w *world) losesItsLink(raw *rawPeer, victim *endpoint.Endpoint) {
	w.Helper()
	assert.ErrorIs(w, victim.NotifyDisconnect().Wait(w.ctx), cm.ErrProtocol)
	w.net.locked(func() { assert.True(w, raw.wire.peer.closed) })
}

func TestABadFrameEndsItsLinkAndNoOther(t *testing.T) {
	for name, bad := range badFrames {
		t.Run(name, func(t *testing.T) {
			eachRawPeer(t, func(w *world, raw *rawPeer, victim *endpoint.Endpoint) {
				raw.send(bad...)
				w.losesItsLink(raw, victim)
			})
		})
	}
}

func TestADamagedLostOrRepeatedFrameEndsItsLink(t *testing.T) {
	flip := func(i int) func([]byte) []byte {
		return func(b []byte) []byte {
			b[i] ^= 1
			return b
		}
	}
	const size = 2 * HeaderSize
	for _, damage := range []func([]byte) []byte{
		flip(1), flip(8), flip(16), flip(24), flip(31), flip(HeaderSize),
		func(b []byte) []byte { return b[size:] },
		func(b []byte) []byte { return append(b[:size:size], b...) },
	} {
		eachRawPeer(t, func(w *world, raw *rawPeer, victim *endpoint.Endpoint) {
			good := rawFrame{kind: kindSend, flags: flagLast, number: 1, payload: HeaderSize}
			raw.sendBytes(damage(raw.seal(good, good)))
			w.losesItsLink(raw, victim)
		})
	}
}

func TestABadSegmentEndsOnlyItsConnection(t *testing.T) {
	for _, bad := range []rawFrame{
		{kind: kindSend, offset: 1}, {kind: kindReadResponse}, {kind: kindWrite, key: 1, payload: 1}, {kind: kindTerminate},
		{kind: kindRead, key: 1, size: 1}, {kind: kindAtomic, payload: 1}, {kind: kindAtomicResponse},
		{kind: kindSend, flags: flagLast | flagImmediate, payload: 7},
		{kind: kindSend, flags: flagLast | flagInvalidates, key: 2},
	} {
		eachRawPeer(t, func(w *world, raw *rawPeer, victim *endpoint.Endpoint) {
			bad.number = 1
			raw.send(bad, bad)
			err := result(victim.NotifyDisconnect())
			assert.True(w, errors.Is(err, cm.ErrProtocol) || errors.Is(err, cm.ErrAccess), err)
			assert.Equal(w, endpoint.Connected, raw.connect().State())
		})
	}
}

// The connection keeps to its own credit.
func TestAPeerThatIgnoresTheLinksCreditLosesIt(t *testing.T) {
	inWorld(t, setting{server: endpoint.Config{MaxBuffered: smallBudget}}, func(w *world) {
		raw := w.rawClient()
		victim := raw.connect()
		raw.send(rawFrame{kind: kindSend, number: 1, payload: firstWindow / 2})
		w.losesItsLink(raw, victim)
	})
}

// The end of a stream uses up the receive, so the message would be held without any credit of the link's.
func TestAnInvitationEndsWithItsReceive(t *testing.T) {
	eachRawPeer(t, func(w *world, raw *rawPeer, victim *endpoint.Endpoint) {
		victim.Recv(make([]byte, 100))
		raw.send(rawFrame{kind: kindWant, number: 1, offset: 100})
		raw.send(rawFrame{kind: kindFinish, number: 1}, rawFrame{kind: kindSend, flags: flagInvited, number: 1, payload: 100})
		w.losesItsLink(raw, victim)
	})
}

// The request would take that credit to its next link, and end that by using it.
func TestCreditForAnUnansweredRequestIsBadInput(t *testing.T) {
	inWorld(t, setting{}, func(w *world) {
		raw := w.rawServer()
		raw.connect()
		_, connect := w.call(w.client, otherAddr)
		raw.send(rawFrame{kind: kindCredit, number: 2, key: 1}, rawFrame{kind: kindRetire, key: 1})
		assert.ErrorIs(w, result(connect), cm.ErrProtocol)
	})
}

func TestAClientThatReadsNoRefusalsLosesItsLink(t *testing.T) {
	inWorld(t, setting{path: path{buffer: 64 << 10}}, func(w *world) {
		w.server.transport.MaxConnections = 1
		raw := w.rawClient()
		victim := raw.connect()
		requests := make([]rawFrame, maxUnsaid+2*maxFilling/HeaderSize)
		for i := range requests {
			requests[i] = rawFrame{kind: kindRequest, number: uint32(i + 2)}
		}
		raw.send(requests...)
		w.losesItsLink(raw, victim)
	})
}

// fuzzedSize is how many bytes of a fuzzer's input make one frame.
const fuzzedSize = 14

// fuzzedFrames keeps the numbers small enough to meet those of the link, unless their top bit is set.
func fuzzedFrames(b []byte) (frames []rawFrame) {
	wide := func(b []byte) uint64 {
		n := uint64(binary.LittleEndian.Uint16(b))
		if n < 1<<15 {
			return n
		}
		return (n & 0x1ff) << (n >> 9 & 63)
	}
	for ; len(b) >= fuzzedSize && len(frames) < 64; b = b[fuzzedSize:] {
		frames = append(frames, rawFrame{
			kind: kind(b[0] & 31), flags: flags(b[1]), number: uint32(wide(b[2:])), key: uint32(wide(b[4:])), size: uint32(wide(b[6:])),
			offset: wide(b[8:]) | uint64(b[10])<<32, payload: int(wide(b[11:]) % (2 * MaxPayload)), ackedBeyond: uint32(b[13]) * HeaderSize,
		})
	}
	return frames
}

// fuzzInput undoes fuzzedFrames for small numbers.
func fuzzInput(frames ...rawFrame) (b []byte) {
	for _, f := range frames {
		b = append(b, byte(f.kind), byte(f.flags))
		for _, n := range []uint32{f.number, f.key, f.size, uint32(f.offset)} {
			b = binary.LittleEndian.AppendUint16(b, uint16(n))
		}
		b = append(binary.LittleEndian.AppendUint16(append(b, 0), uint16(f.payload)), 0)
	}
	return b
}

// FuzzFrames gives two runs of sealed frames, and then raw bytes, to a link whose connections have transfers of
// each kind under way. Nothing may panic, hang or leak, and every request must complete once the peer has gone.
func FuzzFrames(f *testing.F) {
	good := fuzzInput(
		rawFrame{kind: kindLinkCredit, key: 30000}, rawFrame{kind: kindSend, flags: flagLast, number: 1, payload: 3},
		rawFrame{kind: kindWant, number: 2, offset: 10}, rawFrame{kind: kindRead, flags: flagLast, number: 1})
	for k := range kindRetire + 1 {
		f.Add(good, fuzzInput(rawFrame{kind: k, flags: flagLast, number: 1 + uint32(k%3), key: 1, payload: 8}), []byte(nil))
	}
	f.Add(fuzzInput(rawFrame{kind: kindLinkCredit}), fuzzInput(rawFrame{kind: kindInvite, number: 1, key: 1, offset: 8}), make([]byte, 40))
	f.Fuzz(func(t *testing.T, first, second, unsealed []byte) {
		eachRawPeer(t, func(w *world, raw *rawPeer, victim *endpoint.Endpoint) {
			h := w.server
			if raw.listens {
				h = w.client
			}
			pool, err := h.NewRecvPool(2, 64)
			require.NoError(w, err)
			w.pool = pool
			pooled := raw.connect()
			reqs := []*irp.Request{
				victim.Recv(make([]byte, 8)), victim.Send(make([]byte, 8)), victim.Read(make([]byte, 8), cm.Remote{Len: 8, Key: 1}),
				victim.Send(make([]byte, 40<<10)), victim.Flush(), pooled.Write(make([]byte, 8), cm.Remote{Len: 8, Key: 1}),
			}
			endpoints := []*endpoint.Endpoint{victim, pooled}
			if raw.listens {
				caller, connect := w.call(w.client, otherAddr)
				endpoints, reqs = append(endpoints, caller), append(reqs, connect)
			}
			raw.send(fuzzedFrames(first)...)
			raw.receive(100)
			sleep(longTick)
			raw.send(fuzzedFrames(second)...)
			raw.sendBytes(unsealed)
			raw.close()
			sleep(time.Minute)
			for _, req := range reqs {
				require.NotErrorIs(w, req.Err(), irp.ErrPending)
			}
			for _, ep := range endpoints {
				ep.Free()
			}
			require.NoError(w, pool.Close())
			for m, err := pool.Next(w.ctx); err == nil; m, err = pool.Next(w.ctx) {
				require.NoError(w, m.Release())
			}
			assert.Zero(w, h.Stats().BufferedBytes)
		})
	})
}
