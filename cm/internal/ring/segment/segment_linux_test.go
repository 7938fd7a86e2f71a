package segment

import (
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const body = 1 << 20

func create(t *testing.T, size int) int {
	fd, err := Create(t.Name(), size)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Close(fd)) })
	return fd
}

func attach(t *testing.T, fd, header int) *Segment {
	s, err := Attach(fd, header, body)
	require.NoError(t, err)
	return s
}

// mappings counts the pieces of the test's segment that are mapped.
func mappings(t *testing.T) int {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return strings.Count(string(maps), "/memfd:"+t.Name()+" ")
}

// Open MPI unmapped from the address after an 8-byte header, which fails. After a
// whole page it would succeed, and leave that page behind.
func TestDetachUnmapsFromTheTrueBase(t *testing.T) {
	for _, header := range []int{0, 8, os.Getpagesize()} {
		s := attach(t, create(t, header+body), header)
		assert.Len(t, s.Header(), header)
		assert.Len(t, s.Body(), body)
		require.Equal(t, 1, mappings(t))
		require.NoError(t, s.Detach())
		require.Zero(t, mappings(t), "header of %d bytes", header)
	}
}

// Open MPI took the creator's pid for ownership, so two threads unmapped one segment.
func TestEachHandleDetachesItselfOnce(t *testing.T) {
	fd := create(t, 8+body)
	first, second := attach(t, fd, 8), attach(t, fd, 8)
	first.Body()[0] = 7
	require.NoError(t, first.Detach())
	third := attach(t, fd, 8) // most likely where the first was

	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() { assert.NoError(t, first.Detach()) })
	}
	wg.Wait()
	require.Equal(t, 2, mappings(t))
	for _, s := range []*Segment{second, third} {
		assert.EqualValues(t, 7, s.Body()[0])
		assert.NoError(t, s.Detach())
	}
	assert.Zero(t, mappings(t))
}

func TestSizeIsSealed(t *testing.T) {
	assert.ErrorIs(t, unix.Ftruncate(create(t, body), 0), unix.EPERM)
}

func TestAttachRefusesWhatCouldFault(t *testing.T) {
	unsealed, err := unix.MemfdCreate(t.Name(), unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	require.NoError(t, err)
	defer func() { _ = unix.Close(unsealed) }()
	require.NoError(t, unix.Ftruncate(unsealed, body))
	file, err := os.CreateTemp(t.TempDir(), "")
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	require.NoError(t, file.Truncate(body))

	for name, fd := range map[string]int{"unsealed": unsealed, "short": create(t, body-1), "a file": int(file.Fd())} {
		_, err := Attach(fd, 0, body)
		assert.ErrorIs(t, err, ErrUnsafe, name)
	}
}
