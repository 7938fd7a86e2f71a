package mpa

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

// The first two are what Linux 6.1's siw sends.
var frames = map[string]Frame{
	requestKey + "\x10\x02\x00\x09\x00\x03\x00\x05hello": {Revision: 2, Enhanced: true, IRD: 3, ORD: 5, Data: []byte("hello")},
	replyKey + "\x30\x02\x00\x06\x00\x05\x00\x03no":      {Reply: true, Revision: 2, Rejected: true, Enhanced: true, IRD: 5, ORD: 3, Data: []byte("no")},
	requestKey + "\xc0\x01\x00\x00":                      {Revision: 1, Markers: true, CRC: true},
	requestKey + "\x10\x02\x00\x04\xff\xff\x40\x01":      {Revision: 2, Enhanced: true, PeerToPeer: true, RTRSend: true, RTRRead: true, IRD: AnyDepth, ORD: 1},
}

var fpdus = [][]byte{
	unhex("002a 4143 00000000 00000000 00000001 00000000" + strings.Repeat("00", 24) + "b7243ec3"),
	unhex("0013 4143 00000000 00000000 00000001 00000000 41 000000 f1967199"),
	unhex("000e c140 00000001 0000000000000000 ebd34c5f"),
}

func TestKnownFrames(t *testing.T) {
	for wire, want := range frames {
		assert.Equal(t, wire, string(want.Marshal()))
		got, n, err := ParseFrame([]byte(wire+"more"), want.Reply)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.Equal(t, len(wire), n)
	}
}

func TestMalformedFramesAreNamed(t *testing.T) {
	for wire, want := range map[string]string{
		"G":                             `does not speak iWARP: it sent "G"`,
		"\x1b[2J":                       `it sent "\x1b[2J"`,
		replyKey:                        "does not speak iWARP",
		requestKey + "\x00\x03\x00\x00": "revision 3",
		requestKey + "\x00\x01\x02\x01": "length 513",
		requestKey + "\x10\x02\x00\x03": "length 3",
	} {
		_, _, err := ParseFrame([]byte(wire), false)
		assert.ErrorIs(t, err, cm.ErrProtocol)
		assert.ErrorContains(t, err, want)
	}
}

func TestKnownFPDUs(t *testing.T) {
	for _, wire := range fpdus {
		segment, n, intact := ParseFPDU(wire, true)
		require.True(t, intact)
		assert.Equal(t, len(wire), n)
		assert.Equal(t, wire, FPDU(segment, true))

		wire = FPDU(segment, false)
		_, _, intact = ParseFPDU(wire, true)
		assert.False(t, intact)
		_, _, intact = ParseFPDU(wire, false)
		assert.True(t, intact)
	}
}

func FuzzFrame(f *testing.F) {
	for wire, frame := range frames {
		f.Add([]byte(wire), frame.Reply)
	}
	f.Fuzz(func(t *testing.T, b []byte, reply bool) {
		frame, n, err := ParseFrame(b, reply)
		for cut := range min(len(b), MaxFrame+1) {
			part, m, partErr := ParseFrame(b[:cut], reply)
			switch {
			case partErr != nil:
				require.Error(t, err, "a prefix failed but the whole did not")
			case n > 0 && cut >= n:
				require.Equal(t, frame, part)
			case m != 0:
				t.Fatalf("a frame of %d bytes in a prefix of %d", m, cut)
			}
		}
		if n > 0 {
			again, _, err := ParseFrame(frame.Marshal(), reply)
			require.NoError(t, err)
			require.Equal(t, frame, again)
		}
	})
}
