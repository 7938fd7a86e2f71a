package mapper

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const slabSize, slabs = 16, 4 // for each side

type memory struct {
	body     [2 * slabs * slabSize]byte
	detached int
	err      error
}

func (m *memory) Body() []byte        { return m.body[:] }
func (m *memory) Discard(part []byte) { clear(part) }

func (m *memory) Detach() error {
	m.detached++
	return m.err
}

func TestSlabsAreTakenAndGivenBack(t *testing.T) {
	for half := range 2 {
		m := new(memory)
		r, peer := Reserve(m, slabSize, half), Reserve(m, slabSize, 1-half)
		for want := range slabs {
			index, slab := r.Allocate()
			require.Equal(t, want, index)
			assert.Same(t, &m.body[(half*slabs+index)*slabSize], &slab[0])
			assert.Same(t, &slab[0], &peer.Initialize(uint32(index))[0])
			assert.Equal(t, slabSize, cap(slab))
		}
		r.Deinitialize(1)
		r.Deinitialize(2)
		for _, want := range []int{2, 1} {
			index, _ := r.Allocate()
			assert.Equal(t, want, index, "the newest is the warmest")
		}
		_, slab := r.Allocate()
		assert.Nil(t, slab)
		assert.Zero(t, m.detached)
	}
}

func TestInitializeChecksThePeersIndex(t *testing.T) {
	r := Reserve(new(memory), slabSize, 1)
	for _, index := range []uint32{slabs, 1 << 31, 1<<32 - 1} {
		assert.Nil(t, r.Initialize(index), index)
	}
}

func TestTrimSparesSlabsInRecentUse(t *testing.T) {
	m := new(memory)
	r := Reserve(m, slabSize, 0)
	firstBytes := func() []byte { return []byte{m.body[0], m.body[slabSize], m.body[2*slabSize]} }
	for range 3 {
		_, slab := r.Allocate()
		slab[0] = 1
	}
	r.Deinitialize(0)
	r.Deinitialize(1)
	assert.True(t, r.Trim())
	assert.Equal(t, []byte{1, 1, 1}, firstBytes())

	index, _ := r.Allocate()
	r.Deinitialize(index)
	assert.True(t, r.Trim())
	assert.Equal(t, []byte{0, 1, 1}, firstBytes())
	assert.False(t, r.Trim())
	assert.Equal(t, []byte{0, 0, 1}, firstBytes())
}

func TestReleaseLeavesTheBytesToThePeer(t *testing.T) {
	m := &memory{err: errors.New("detach")}
	r := Reserve(m, slabSize, 0)
	_, slab := r.Allocate()
	slab[0] = 7
	assert.ErrorIs(t, r.Release(), m.err)
	assert.Equal(t, 1, m.detached)
	assert.EqualValues(t, 7, m.body[0])
}
