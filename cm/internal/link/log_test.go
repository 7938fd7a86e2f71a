package link

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

func TestALogHasWhatASliceWould(t *testing.T) {
	for seed := range *seeds {
		random, budget := rand.New(rand.NewPCG(seed, 0)), cm.NewBudget(4<<20)
		g := log{account: budget.NewAccount()}
		g.reset(random.Uint64N(1<<40) * HeaderSize)
		var want []byte
		for range 1500 {
			switch step := random.IntN(100); {
			case step < 80:
				payload := noise[random.IntN(1000):][:random.IntN(32<<10>>random.IntN(10))/HeaderSize*HeaderSize]
				frame := append(bytes.Clone(noise[random.IntN(1000):][:HeaderSize]), payload...)
				if ok := g.makeRoom(len(frame)); !ok {
					continue
				}
				want = append(want, frame...)
				if place := g.next(len(frame)); place != nil && step%2 == 0 {
					frame = place[:copy(place, frame)]
				}
				g.add(frame)
			case step < 82:
				n := random.IntN(len(want) + 1)
				g.drop(g.start + uint64(n))
				want = want[n:]
			default:
				g.drop(g.start - 1)
				g.trim()
			}
			require.Equal(t, len(want), g.len())
			require.EqualValues(t, max(len(g.ring)-freeLog, 0), budget.Held())
			require.LessOrEqual(t, budget.Held(), budget.Limit()/2)
			at := random.IntN(len(want) + 1)
			got := make([]byte, random.IntN(min(len(want)-at, 40<<10)+1))
			require.True(t, len(want) == 0 || g.read(got, g.start+uint64(at)) && bytes.Equal(got, want[at:][:len(got)]))
		}
		assert.False(t, g.read(make([]byte, 1), g.start-1) || g.read(make([]byte, 1), g.end) || g.read(make([]byte, 2), 1<<64-1))
		g.drop(g.end + 1)
		g.trim()
		assert.False(t, g.trim())
		assert.Zero(t, budget.Held())
	}
}

func TestALogKeepsTheRoomThatItWasGiven(t *testing.T) {
	budget := cm.NewBudget(4 << 20)
	g := log{account: budget.NewAccount()}
	require.True(t, g.makeRoom(freeLog+ackReserve))
	g.add(make([]byte, freeLog))
	budget.NewAccount().Hold(4 << 20)
	g.trim()
	g.trim()
	assert.True(t, g.makeRoom(ackReserve))
	assert.False(t, g.makeRoom(2*freeLog))
}
