package mapper

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const slabSize, slabs = 16, 4

type memory struct {
	body     [slabs * slabSize]byte
	detached atomic.Int32
	err      error
}

func (m *memory) Body() []byte { return m.body[:] }

func (m *memory) Detach() error {
	m.detached.Add(1)
	return m.err
}

func reserve() (*memory, *Reservation[string]) {
	m := new(memory)
	return m, Reserve[string](m, slabSize)
}

func allocate(t *testing.T, r *Reservation[string], actions ...Action) *Slab[string] {
	t.Helper()
	s, err := r.Allocate(new(string), actions...)
	require.NoError(t, err)
	return s
}

func counting(n *atomic.Int32) Action {
	return func() error {
		n.Add(1)
		return nil
	}
}

// ORC looked a slab's reservation up by the slab's address, which found it only for the first.
func TestSlabFromTheMiddleKnowsItsReservation(t *testing.T) {
	m, r := reserve()
	var runs [3]atomic.Int32
	first, middle, last := allocate(t, r, counting(&runs[0])), allocate(t, r, counting(&runs[1])), allocate(t, r, counting(&runs[2]))
	assert.Same(t, &m.body[slabSize], &middle.Bytes()[0])
	assert.Equal(t, slabSize, cap(middle.Bytes()))

	require.NoError(t, middle.Deinitialize())
	assert.Equal(t, []*Slab[string]{first, nil, last}, []*Slab[string]{r.Find(0), r.Find(1), r.Find(2)})
	assert.Equal(t, []int32{0, 1, 0}, []int32{runs[0].Load(), runs[1].Load(), runs[2].Load()})
	assert.Zero(t, m.detached.Load())
	assert.Equal(t, middle.Index(), allocate(t, r).Index(), "it is free again")
}

// ORC left a deinitialised slab on the list, and so ran its actions again on release.
func TestEachActionRunsOnce(t *testing.T) {
	m, r := reserve()
	var early, successor, raced atomic.Int32
	s := allocate(t, r, counting(&early))
	require.NoError(t, s.Deinitialize())
	allocate(t, r, counting(&successor))
	require.NoError(t, s.Deinitialize())
	assert.Zero(t, successor.Load(), "a stale handle reached the slab's next owner")

	s = allocate(t, r, counting(&raced))
	var wg sync.WaitGroup
	for _, f := range []Action{s.Deinitialize, r.Release, s.Deinitialize, r.Release} {
		wg.Go(func() { assert.NoError(t, f()) })
	}
	wg.Wait()
	assert.Equal(t, []int32{1, 1, 1, 1}, []int32{early.Load(), successor.Load(), raced.Load(), m.detached.Load()})
}

func TestReleaseRunsEveryActionAndJoinsTheErrors(t *testing.T) {
	m, r := reserve()
	m.err = errors.New("detach")
	want, ran := []error{m.err}, ""
	failing := func(name string) Action {
		err := errors.New(name)
		want = append(want, err)
		return func() error {
			assert.Zero(t, m.detached.Load())
			ran += name
			return err
		}
	}
	allocate(t, r, failing("a"), failing("b")).Bytes()[0] = 7
	allocate(t, r, failing("c"))
	for range 2 {
		err := r.Release()
		for _, target := range want {
			assert.ErrorIs(t, err, target)
		}
	}
	assert.Contains(t, []string{"bac", "cba"}, ran)
	assert.EqualValues(t, 7, m.body[0], "the peer may have yet to read it")

	_, err := r.Allocate(nil)
	assert.ErrorIs(t, err, ErrReleased)
	_, err = r.Initialize(3, nil)
	assert.ErrorIs(t, err, ErrReleased)
}

func TestRunningActionHoldsItsSlabAndTheMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, r := reserve()
		finish := make(chan error)
		s := allocate(t, r, func() error { return <-finish })
		go func() { assert.NoError(t, s.Deinitialize()) }()
		synctest.Wait()
		assert.NotEqual(t, s.Index(), allocate(t, r).Index())
		go func() { assert.NoError(t, r.Release()) }()
		synctest.Wait()
		assert.Zero(t, m.detached.Load())
		close(finish)
		synctest.Wait()
		assert.EqualValues(t, 1, m.detached.Load())
	})
}

func TestReusedSlabIsZeroed(t *testing.T) {
	_, r := reserve()
	for range slabs {
		copy(allocate(t, r).Bytes(), "an earlier owner")
	}
	_, err := r.Allocate(nil)
	require.ErrorIs(t, err, ErrFull)
	require.NoError(t, r.Find(2).Deinitialize())
	assert.Equal(t, make([]byte, slabSize), allocate(t, r).Bytes())
	assert.Equal(t, "an earlier owner", string(r.Find(3).Bytes()))
}

func TestInitializeChecksThePeersIndex(t *testing.T) {
	m, r := reserve()
	m.body[2*slabSize] = 7
	owner := new(string)
	s, err := r.Initialize(2, owner)
	require.NoError(t, err)
	assert.Same(t, owner, r.Find(2).Owner())
	assert.EqualValues(t, 7, s.Bytes()[0])
	for _, index := range []int{-1, 2, slabs} {
		_, err := r.Initialize(index, owner)
		assert.Error(t, err, index)
	}
}
