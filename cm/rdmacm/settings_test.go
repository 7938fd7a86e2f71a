package rdmacm

import (
	"math"
	"testing"
	"time"

	"github.com/wv/wv/cm"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSettingOutOfRangeIsRefusedByName(t *testing.T) {
	for d, want := range map[Driver]string{
		{QueueDepth: -1}:               "QueueDepth is -1",
		{TOS: -1}:                      "TOS is -1",
		{TOS: 256}:                     "TOS is 256",
		{PeerTimeout: -time.Second}:    "PeerTimeout is -1s",
		{PeerTimeout: 4 * time.Second}: "PeerTimeout is 4s, want at least 5s",
		{AckTimeout: -time.Second}:     "AckTimeout is -1s",
		{AckTimeout: 14}:               "AckTimeout is 14ns, want at least 1ms",
		{AckTimeout: 2 * time.Second}:  "AckTimeout is 2s, and a PeerTimeout of 15s allows at most 1.073s",
		{AckTimeout: math.MaxInt64, PeerTimeout: math.MaxInt64}: "AckTimeout is",
	} {
		_, err := d.Open(cm.Options{})
		assert.ErrorContains(t, err, want)
	}
}

func TestRetriesFitInPeerTimeout(t *testing.T) {
	for d, exponent := range map[Driver]uint8{
		{}:                                  18,
		{PeerTimeout: 5 * time.Second}:      16,
		{PeerTimeout: math.MaxInt64}:        18,
		{AckTimeout: time.Millisecond}:      8,
		{AckTimeout: 67 * time.Millisecond}: 14,
		{AckTimeout: ackUnit << 14}:         14,
		{AckTimeout: ackUnit<<14 + 1}:       15,
		{AckTimeout: 4 * time.Second, PeerTimeout: time.Minute}: 20,
	} {
		s, err := d.settings()
		require.NoError(t, err)
		assert.Equal(t, exponent, s.ackExponent, "%+v", d)
		assert.Less(t, s.peerTimeout/checksPerTimeout*2+(retries+1)*ackUnit<<s.ackExponent, s.peerTimeout)
	}
}
