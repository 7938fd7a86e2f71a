package soft

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

type completions int

func (c *completions) Complete(int, error) { *c++ }

// A script is segments: kind, flags, key, offset and length in a byte each, and then the payload.
func script(segments ...Segment) (b []byte) {
	for _, s := range segments {
		var flags byte
		for i, set := range []bool{!s.Last, s.Immediate, s.Invalidates} {
			if set {
				flags |= 1 << i
			}
		}
		b = append(append(b, byte(s.Kind), flags, byte(s.Key), byte(s.Offset), byte(len(s.Payload))), s.Payload...)
	}
	return b
}

func nextOfScript(b []byte) (s Segment, rest []byte) {
	s = Segment{Kind: Kind(b[0]) % (EndAsking + 1), Last: b[1]&1 == 0, Immediate: b[1]&2 != 0, Invalidates: b[1]&4 != 0}
	s.Key, s.Offset, s.Size = uint32(b[2]), uint64(int8(b[3])), uint32(b[4])
	n := min(int(b[4]), len(b)-5)
	if s.Kind.HasPayload() {
		s.Payload = b[5:][:n]
	}
	return s, b[5+n:]
}

// FuzzVerbs gives any segments to a queue pair that has grants, and atomics of its own under way.
// All wires share that code. No byte may change without a live key that allows it.
func FuzzVerbs(f *testing.F) {
	const readKey, writeKey, atomicKey = 2, 4, 6
	for _, key := range []uint32{readKey, writeKey, atomicKey} {
		for _, kind := range []cm.OpKind{cm.OpFetchAdd, cm.OpCompareSwap} {
			request := putAtomicRequest(make([]byte, AtomicRequestSize), &cm.Op{Kind: kind, Operand: 1, Remote: cm.Remote{Key: key, Addr: 8}})
			atomic := Segment{Kind: AtomicRequest, Last: true, Payload: request}
			write := Segment{Kind: Write, Last: true, Key: key, Offset: 15, Payload: []byte{1}}
			invalidate := Segment{Kind: Send, Last: true, Invalidates: true, Key: key}
			f.Add(script(atomic, invalidate, atomic))
			f.Add(script(write, invalidate, write))
			f.Add(script(invalidate, write))
		}
	}
	response := Segment{Kind: AtomicResponse, Last: true, Payload: binary.BigEndian.AppendUint64([]byte{3: atomicID}, 7)}
	f.Add(script(response, Segment{Kind: ReadResponse, Last: true, Key: SinkKey, Payload: make([]byte, 8)}, response, response))
	f.Add(script(Segment{Kind: Send, Last: true, Immediate: true, Payload: make([]byte, 8)}))

	f.Fuzz(func(t *testing.T, input []byte) {
		c, memory := new(client), make([]byte, 80)
		q := &c.qp
		q.Config = Config{Sink: c, Domain: new(Domain), Early: true}
		q.Domain.seedWindows.Do(func() {}) // so that the keys are the constants
		q.Start(2, 4)
		ranges := map[uint32][]byte{readKey: memory[8:24], writeKey: memory[32:48], atomicKey: memory[56:72]}
		for i, access := range []cm.Access{cm.RemoteRead, cm.RemoteWrite, cm.RemoteAtomic} {
			key := uint32(2 * (i + 1))
			w := Grant(c, ranges[key], access)
			require.Equal(t, key, w.Remote().Key)
		}
		var done completions
		kinds := []cm.OpKind{cm.OpRecv, cm.OpFetchAdd, cm.OpRead, cm.OpCompareSwap}
		for _, kind := range kinds {
			require.NoError(t, q.Post(&cm.Op{Kind: kind, Buf: make([]byte, 8), Done: &done}))
		}
		transmit := func() {
			for q.Pending() {
				q.Next(new(Segment), make([]byte, AtomicRequestSize), 0)
			}
			q.Sent(!q.Closed())
		}
		transmit()

		want := make([]byte, len(memory))
		changeable := map[uint32][]byte{writeKey: want[32:48], atomicKey: want[56:72]}
		for len(input) >= 5 {
			var s Segment
			s, input = nextOfScript(input)
			taken := q.Deliver(&s)
			transmit()
			switch {
			case s.Kind == Write:
				copy(changeable[writeKey], ranges[writeKey])
			case s.Kind == AtomicRequest:
				copy(changeable[atomicKey], ranges[atomicKey])
			case s.Kind == Send && s.Invalidates && s.Last && taken:
				delete(changeable, s.Key)
			}
			require.True(t, bytes.Equal(want, memory), "%+v has left %x", s, memory)
		}
		q.Disconnect(nil)
		require.EqualValues(t, len(kinds), done)
	})
}
