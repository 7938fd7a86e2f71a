package iwarp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/internal/ddp"
)

// journal records all that a connection reports.
type journal []string

func (j *journal) Event(e cm.Event)          { *j = append(*j, fmt.Sprint(e.Kind, e.Err)) }
func (j *journal) Complete(n int, err error) { *j = append(*j, fmt.Sprint(n, err)) }

// chopped reads at most size() bytes at a time.
type chopped struct {
	io.Reader
	size func() int
}

func (c chopped) Read(b []byte) (int, error) { return c.Reader.Read(b[:min(len(b), c.size())]) }

// keyMark in a fuzzed header stands for the region's key, which cannot be guessed.
const keyMark = 0x4b455921

// withKey returns the stream with key for each keyMark.
func withKey(stream []byte, key uint32, withCRC bool) (keyed []byte) {
	for {
		segment, n, intact := mpa.ParseFPDU(stream, withCRC)
		if n == 0 || !intact {
			return append(keyed, stream...)
		}
		segment, stream = bytes.Clone(segment), stream[n:]
		at := 2
		if h, _, _ := ddp.Parse(segment); h.Op == ddp.OpReadRequest {
			at = ddp.UntaggedSize + 16
		}
		if len(segment) >= at+4 && binary.BigEndian.Uint32(segment[at:]) == keyMark {
			binary.BigEndian.PutUint32(segment[at:], key)
		}
		keyed = append(keyed, mpa.FPDU(segment, withCRC)...)
	}
}

// play feeds a stream to an established connection, and returns everything observable.
func play(t *testing.T, stream []byte, withCRC bool, size func() int) (log journal, memory []byte) {
	c := new(transport).newConn(&log)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.phase, c.crc = open, withCRC
	c.qp.Start(4, 4)
	c.qp.Unbind()

	memory = make([]byte, 512)
	region, err := c.t.Register(memory[400:500], cm.RemoteRead|cm.RemoteWrite)
	require.NoError(t, err)
	stream = withKey(stream, region.Remote().Key, withCRC)
	post := func(kind cm.OpKind, b []byte) { _ = c.qp.Post(&cm.Op{Kind: kind, Buf: b, Done: &log}) }
	post(cm.OpRecv, memory[:100])
	post(cm.OpRead, memory[110:118])
	c.qp.Next(make([]byte, 64))
	c.qp.Sent(true)

	for r := (chopped{bytes.NewReader(stream), size}); !c.qp.Closed(); c.consume() {
		if err := c.in.read(r, false); err != nil {
			c.end(c.readError(err))
		}
	}
	post(cm.OpRecv, memory[200:300]) // takes an early message
	c.qp.Disconnect()
	c.in.release()

	for _, gap := range [][]byte{memory[100:110], memory[118:200], memory[300:400], memory[500:]} {
		require.Empty(t, bytes.Trim(gap, "\x00"), "a byte outside the buffers changed")
	}
	return log, memory
}

func FuzzFPDUStream(f *testing.F) {
	request := make([]byte, ddp.ReadRequestSize)
	ddp.ReadRequest{SourceKey: keyMark, Size: 10}.Put(request)
	for _, withCRC := range []bool{false, true} {
		var stream []byte
		add := func(h ddp.Header, payload []byte) {
			b := make([]byte, ddp.UntaggedSize)
			stream = append(stream, mpa.FPDU(append(b[:h.Put(b)], payload...), withCRC)...)
			f.Add(bytes.Clone(stream), withCRC, uint64(len(stream)))
		}
		add(ddp.Header{Op: ddp.OpSend, MSN: 1}, []byte("one, "))
		add(ddp.Header{Op: ddp.OpSend, MSN: 1, Offset: 5, Last: true}, []byte("two"))
		add(ddp.Header{Op: ddp.OpReadResponse, Key: 1, Last: true}, []byte("response"))
		add(ddp.Header{Op: ddp.OpSendSolicited, MSN: 2, Last: true}, []byte("early"))
		add(ddp.Header{Op: ddp.OpWrite, Key: keyMark, Offset: 90, Last: true}, []byte("0123456789"))
		add(ddp.Header{Op: ddp.OpReadRequest, MSN: 1, Last: true}, request)
		add(ddp.Header{Op: ddp.OpSend, MSN: 3, Last: true}, make([]byte, 300))
		add(ddp.Header{Op: ddp.OpTerminate, MSN: 1, Last: true}, []byte{0x12, 2, 0, 0})
	}
	f.Fuzz(func(t *testing.T, stream []byte, withCRC bool, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		var want journal
		var wantMemory []byte
		for i, size := range []func() int{
			func() int { return largeSize },
			func() int { return 1 },
			func() int { return 1 + random.IntN(300) },
		} {
			log, memory := play(t, stream, withCRC, size)
			if i == 0 {
				want, wantMemory = log, memory
			}
			require.Equal(t, want, log)
			require.Equal(t, wantMemory, memory)
		}
	})
}

func TestNoFPDUStraddlesATCPSegment(t *testing.T) {
	for _, mss := range []int{128, 536, 1398, 1448, 8948, mpa.MaxSend} {
		var log journal
		c := new(transport).newConn(&log)
		c.qp.Start(4, 4)
		total := 0
		for _, size := range []int{0, 1, 61, 1400, 5000, 200_000, 3, 3, 70_000} {
			require.NoError(t, c.qp.Post(&cm.Op{Buf: make([]byte, size), Done: &log}))
			total += size
		}
		for b := new(batch); c.qp.Pending(); c.qp.Sent(true) {
			b.fill(&c.qp, mss, true)
			wire := bytes.Join(b.parts, nil)
			for at := 0; at < len(wire); {
				segment, n, intact := mpa.ParseFPDU(wire[at:], true)
				require.True(t, intact && n > 0)
				require.Equal(t, at/mss, (at+n-1)/mss, "MSS %d", mss)
				at, total = at+n, total-(len(segment)-ddp.UntaggedSize)
			}
		}
		require.Zero(t, total)
	}
}
