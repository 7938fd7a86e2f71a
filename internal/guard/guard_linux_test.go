package guard_test

import (
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
)

// mapped returns a mapping of size bytes, of a file that has only fileSize.
func mapped(t *testing.T, size, protection, fileSize int) []byte {
	file, err := os.Create(filepath.Join(t.TempDir(), "mapped"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Truncate(int64(fileSize)))
	b, err := unix.Mmap(int(file.Fd()), 0, size, protection, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(b)) })
	return b
}

func TestFaultsAreErrors(t *testing.T) {
	for _, size := range []int{1, 100, 1 << 20} {
		good, truncated := make([]byte, size), mapped(t, size, unix.PROT_READ|unix.PROT_WRITE, 0)
		for _, pair := range [][2][]byte{{good, truncated}, {truncated, good}, {mapped(t, size, unix.PROT_READ, size), good}} {
			_, err := guard.Copy(pair[0], pair[1])
			assert.ErrorIs(t, err, cm.ErrBadMemory)
		}
		assert.ErrorIs(t, guard.Gather(good, &cm.Op{More: []cm.Buffer{{Buf: truncated}}}), cm.ErrBadMemory)
		_, err := guard.Clone(truncated)
		assert.ErrorIs(t, err, cm.ErrBadMemory)
		assert.ErrorIs(t, guard.Do(func() { crc32.Checksum(truncated, crc32.MakeTable(crc32.Castagnoli)) }), cm.ErrBadMemory)
	}
	assert.False(t, debug.SetPanicOnFault(false), "the goroutine's setting is restored")
}

func TestOtherPanicsGoOn(t *testing.T) {
	var none *int
	assert.Panics(t, func() { _ = guard.Do(func() { *none++ }) })
	assert.PanicsWithValue(t, "bug", func() { _ = guard.Do(func() { panic("bug") }) })
}
