package rdmanet

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// FuzzParsers reads its first input as a peer's private data, and its second as the
// peer's frames, separated by 0xff.
func FuzzParsers(f *testing.F) {
	f.Add([]byte(emptyRequest), []byte("\x01\x00hello\xff\x02\x04\xff\x03\x00"), uint8(4))
	f.Add([]byte("wvnc\x01\x02\x00\x02ok\x00\x00"), []byte("\x01\x03x\xff\x01\x01y"), uint8(3))
	f.Add([]byte("wvnc\x01\x03\xff\xffshort"), bytes.Repeat([]byte("\x01\x00x\xff"), window+1), uint8(0))
	f.Add([]byte("wvnc\x01\x04\x00\x03\x1b\n\x80"), []byte("\x03\x00\xff\x01\x00late\xff\x03\x00"), uint8(0))
	f.Add([]byte("wvnc\x02"), bytes.Repeat([]byte("\x02\x04\xff"), 3), uint8(window))
	f.Add([]byte("wvn"), []byte("\x01"), uint8(1))
	f.Fuzz(func(t *testing.T, privateData, frames []byte, spent uint8) {
		checkHello(t, privateData)
		checkFrames(t, bytes.Split(frames, []byte{0xff}), int(spent)%(window+1))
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

// checkFrames holds that whatever the ledger takes fits in the posted receives.
func checkFrames(t *testing.T, frames [][]byte, spent int) {
	l := newLedger()
	l.credits -= spent
	var taken, data int
	for _, frame := range frames {
		before := l
		payload, err := l.receive(frame)
		if err != nil {
			require.ErrorIs(t, err, cm.ErrProtocol)
			require.Equal(t, before, l)
			continue
		}
		taken++
		if len(payload) > 0 {
			data++
			require.False(t, before.peerEnded)
			require.Equal(t, frame[headerSize:], payload)
		}
		require.LessOrEqual(t, l.credits, window)
		require.LessOrEqual(t, data, window)
		require.LessOrEqual(t, taken, receiveBuffers)
	}
}
