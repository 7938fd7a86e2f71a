package testnet

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// Mapped returns a shared mapping of a new file of zeros, and the file. The test's end
// unmaps it, so call it before opening the providers that use it.
func Mapped(t testing.TB, size, protection int) ([]byte, *os.File) {
	file, err := os.Create(filepath.Join(t.TempDir(), "mapped"))
	require.NoError(t, err)
	require.NoError(t, file.Truncate(int64(size)))
	b, err := unix.Mmap(int(file.Fd()), 0, size, protection, unix.MAP_SHARED)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, unix.Munmap(b))
		assert.NoError(t, file.Close())
	})
	return b, file
}

// ReadOnly returns memory that faults when it is written.
func ReadOnly(t testing.TB, size int) []byte {
	b, _ := Mapped(t, size, unix.PROT_READ)
	return b
}

// Truncated returns memory that faults at any touch.
func Truncated(t testing.TB, size int) []byte {
	b, file := Mapped(t, size, unix.PROT_READ|unix.PROT_WRITE)
	require.NoError(t, file.Truncate(0))
	return b
}
