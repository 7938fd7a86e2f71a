package rdmanet

import (
	"bytes"
	"errors"
	"io"
	"math"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// FuzzParsers reads its first input as a peer's private data, and its second as the
// peer's frames, separated by 0xff.
func FuzzParsers(f *testing.F) {
	f.Add([]byte(emptyRequest), []byte(dataFrame+"hello\xff\x00\x00\x02\x00\x04\xff"+endFrame), uint8(4))
	f.Add([]byte("wvnc\x02\x02\x00\x02ok\x00\x00"), []byte("\x06\x00\x00\x00\x01x\xff\x04\x00\x00\x00\x00"), uint8(3))
	f.Add([]byte("wvnc\x02\x03\xff\xffshort"), bytes.Repeat([]byte(dataFrame+"x\xff"), minDepth+1), uint8(0))
	f.Add([]byte("wvnc\x02\x04\x00\x03\x1b\n\x80"), []byte(endFrame+"\xff"+dataFrame+"late\xff"+endFrame), uint8(9))
	f.Add([]byte("wvnc\x01"), bytes.Repeat([]byte("\x00\x01\x00\x01\x00\xff"), 3), uint8(minDepth))
	f.Add([]byte("wvn"), []byte("\x01"), uint8(1))
	f.Fuzz(func(t *testing.T, privateData, frames []byte, allowed uint8) {
		checkHello(t, privateData)
		checkFrames(t, bytes.Split(frames, []byte{0xff}), int(allowed))
	})
}

func checkHello(t *testing.T, b []byte) {
	for _, r := range explainReject(&cm.RejectError{Data: b}).Error() {
		require.True(t, r >= ' ' && r <= '~', "the error holds %q", r)
	}
	h, err := parseHello(b)
	if err != nil {
		require.ErrorIs(t, err, ErrIncompatible)
		return
	}
	again, err := h.marshal(math.MaxInt)
	require.NoError(t, err)
	require.True(t, bytes.HasPrefix(b, again))
	padded, err := parseHello(append(again, 0, 0, 0))
	require.NoError(t, err)
	require.Equal(t, h, padded)
}

// checkFrames holds that a full side takes no more data than it has allowed, none after the end,
// and only so many credits.
func checkFrames(t *testing.T, frames [][]byte, allowed int) {
	l := ledger{full: true, allowed: allowed}
	for _, frame := range frames {
		before := l
		h, payload, err := l.receive(frame)
		if err != nil {
			require.ErrorIs(t, err, cm.ErrProtocol)
			require.Equal(t, before, l)
			continue
		}
		if len(payload) > 0 {
			allowed--
			require.False(t, before.peerEnded)
		}
		again := make([]byte, headerSize)
		h.put(again)
		require.Equal(t, frame, append(again, payload...))
		require.LessOrEqual(t, l.credits.Len(), maxDepth)
		require.GreaterOrEqual(t, allowed, 0)
	}
}

// FuzzPeer sends its input as frames, separated by 0xff, to a Conn that is also being written.
func FuzzPeer(f *testing.F) {
	f.Add([]byte(dataFrame + "hello\xff\x00\x00\x02\x00\x04\xff" + endFrame))
	f.Add(bytes.Repeat([]byte("\x04\x00\x01\x00\x01x\xff"), 30))
	f.Add(bytes.Repeat([]byte("\x02\x00\x00\x00\x00\xff"), 40))
	f.Fuzz(func(t *testing.T, input []byte) {
		synctest.Test(t, func(t *testing.T) {
			k := newLink(t, simNet(t), ListenConfig{})
			peer, c := k.rawClient(t, emptyRequest)
			var wg sync.WaitGroup
			wg.Go(func() { _, _ = c.Write(make([]byte, 5000)) })
			var sent []byte
			var ended bool
			for frame := range bytes.SplitSeq(input, []byte{0xff}) {
				peer.Send(frame)
				synctest.Wait()
				if len(frame) >= headerSize {
					sent, ended = append(sent, frame[headerSize:]...), ended || flags(frame[0])&flagEnd != 0
				}
			}
			peer.Free()
			got, err := io.ReadAll(c)
			wg.Wait()
			require.True(t, bytes.HasPrefix(sent, got))
			require.True(t, ended || errors.Is(err, io.ErrUnexpectedEOF), "%v", err)
			require.NoError(t, c.Close())
			require.Zero(t, k.server.Stats().Regions+k.server.Stats().Endpoints)
		})
	})
}
