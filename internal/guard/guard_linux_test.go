package guard_test

import (
	"hash/crc32"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/internal/testnet"
)

func TestFaultsAreErrors(t *testing.T) {
	for _, size := range []int{1, 100, 1 << 20} {
		good, truncated := make([]byte, size), testnet.Truncated(t, size)
		for _, pair := range [][2][]byte{{good, truncated}, {truncated, good}, {testnet.ReadOnly(t, size), good}} {
			_, err := guard.Copy(pair[0], pair[1])
			assert.ErrorIs(t, err, cm.ErrBadMemory)
		}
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
