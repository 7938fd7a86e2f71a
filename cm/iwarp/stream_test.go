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
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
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
		} else if h.Op == ddp.OpAtomicRequest {
			at = ddp.UntaggedSize + 8
		}
		if len(segment) >= at+4 && binary.BigEndian.Uint32(segment[at:]) == keyMark {
			binary.BigEndian.PutUint32(segment[at:], key)
		}
		keyed = append(keyed, mpa.FPDU(segment, withCRC)...)
	}
}

// play feeds a stream to an established connection, and returns everything observable.
func play(t *testing.T, stream []byte, withCRC bool, size func() int, frugal bool) (log journal, memory []byte) {
	c := new(transport).newConn(&log)
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.Phase, c.crc = soft.Open, withCRC
	c.QP.Start(4, 4)
	c.QP.LiftEarlyLimit()
	if frugal {
		c.in.account = cm.NewBudget(1).NewAccount()
	}

	memory = make([]byte, 512)
	region, err := c.t.Register(memory[400:500], cm.RemoteRead|cm.RemoteWrite|cm.RemoteAtomic)
	require.NoError(t, err)
	stream = withKey(stream, region.Remote().Key, withCRC)
	post := func(kind cm.OpKind, b []byte) { _ = c.QP.Post(&cm.Op{Kind: kind, Buf: b, Done: &log}) }
	post(cm.OpRecv, memory[:100])
	post(cm.OpRead, memory[110:118])
	c.QP.Next(new(soft.Segment), nil, 1)
	c.QP.Sent(true)

	for r := (chopped{bytes.NewReader(stream), size}); !c.QP.Closed(); c.consume() {
		c.in.prepare(false)
		if err := c.in.read(r); err != nil {
			c.end(c.readError(err))
		}
	}
	post(cm.OpRecv, memory[200:300]) // takes an early message
	c.QP.Disconnect(nil)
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
		atomic := make([]byte, soft.AtomicRequestSize)
		binary.BigEndian.PutUint32(atomic[8:], keyMark)
		atomic[27] = 1
		add(ddp.Header{Op: ddp.OpAtomicRequest, MSN: 2, Last: true}, atomic)
		add(ddp.Header{Op: ddp.OpImmediate, MSN: 4, Last: true}, make([]byte, 8))
		add(ddp.Header{Op: ddp.OpSendInvalidate, Key: keyMark, MSN: 5, Last: true}, nil)
		add(ddp.Header{Op: ddp.OpAtomicResponse, MSN: 1, Last: true}, make([]byte, 12))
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
			log, memory := play(t, stream, withCRC, size, i == 2)
			if i == 0 {
				want, wantMemory = log, memory
			}
			require.Equal(t, want, log)
			require.Equal(t, wantMemory, memory)
		}
	})
}

func TestTCPSegmentsCutNoFPDUsHeadOrTrailer(t *testing.T) {
	for _, mss := range []int{128, 536, 1398, 1399, 1448, 8948, 8949, 32768, 65483} {
		var log journal
		c := new(transport).newConn(&log)
		c.QP.Start(4, 4)
		random, total := rand.New(rand.NewPCG(1, 2)), 0
		for range 300 {
			size := random.IntN(1 << random.IntN(19))
			require.NoError(t, c.QP.Post(&cm.Op{Buf: make([]byte, size), Done: &log}))
			total += size
		}
		writes, bytesWritten := 0, total
		for b := new(batch); c.QP.Pending(); c.QP.Sent(true) {
			b.fill(&c.QP, new(ddp.Stream), mss, c.minBorrowed(), true)
			wire := bytes.Join(b.parts, nil)
			for at := 0; at < len(wire); {
				segment, n, intact := mpa.ParseFPDU(wire[at:], true)
				require.True(t, intact && n > 0)
				head, trailer := mpa.LengthSize+ddp.UntaggedSize, n-mpa.LengthSize-len(segment)
				require.Equal(t, at/mss, (at+head-1)/mss, "a head at MSS %d", mss)
				require.Equal(t, (at+n-trailer)/mss, (at+n-1)/mss, "a trailer at MSS %d", mss)
				if mss%4 == 0 {
					require.Equal(t, at/mss, (at+n-1)/mss, "an FPDU at MSS %d", mss)
				}
				at, total = at+n, total-(len(segment)-ddp.UntaggedSize)
			}
			writes++
		}
		require.Zero(t, total)
		require.Greater(t, bytesWritten/writes, 16<<10, "the writes are short at MSS %d", mss)
	}
}

func TestPayloadThatGoesStraightToItsReceiveIsChecked(t *testing.T) {
	payload := bytes.Repeat([]byte("0123456"), 9000)
	head := make([]byte, ddp.UntaggedSize)
	ddp.Header{Op: ddp.OpSend, Last: true, MSN: 1}.Put(head)
	whole := mpa.FPDU(append(head, payload...), true)
	for _, damaged := range []int{-1, 3000, len(whole) - 1} {
		var log journal
		c, got, stream := new(transport).newConn(&log), make([]byte, len(payload)), bytes.Clone(whole)
		c.Phase, c.crc, c.heard = soft.Open, true, true
		require.NoError(t, c.QP.Post(&cm.Op{Kind: cm.OpRecv, Buf: got, Done: &log}))
		if damaged >= 0 {
			stream[damaged]++
		}
		for r := (chopped{bytes.NewReader(stream), func() int { return 997 }}); len(log) == 0; c.consume() {
			c.in.prepare(false)
			require.NoError(t, c.in.read(r))
		}
		require.NotNil(t, c.partial)
		if damaged < 0 {
			require.Equal(t, journal{fmt.Sprint(len(payload), nil)}, log)
			require.Equal(t, payload, got)
		} else {
			require.Contains(t, log[0], "bad CRC")
		}
	}
}
