//go:build !race

// The race detector maps memory of its own for the heap, and dies under these limits.

package endpoint_test

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
)

func TestAllocUnderAResourceLimit(t *testing.T) {
	const room = 1 << 30
	for field, resource := range map[string]int{"VmSize": unix.RLIMIT_AS, "VmData": unix.RLIMIT_DATA} {
		t.Run(field, func(t *testing.T) {
			if os.Getenv("WV_TEST_CHILD") == "" {
				runInChild(t)
				return
			}
			p, err := endpoint.Open(iwarp.Driver{}, unlimited)
			require.NoError(t, err)
			defer p.Close()
			limit := mappedBytes(t, field) + room
			require.NoError(t, unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: limit}))

			// The largest size that Alloc accepts must leave room for what Go adds to it.
			for size := room + 1<<20; size > room/2; size -= 256 << 10 {
				_, err = p.Alloc(size, cm.Local)
				if err == nil {
					break
				}
				require.ErrorIs(t, err, cm.ErrLimit)
			}
			assert.Greater(t, p.Stats().RegisteredBytes, int64(room/2))
		})
	}
}

func TestConcurrentAllocsDoNotCountOnTheSameRoom(t *testing.T) {
	if os.Getenv("WV_TEST_CHILD") == "" {
		for range 20 {
			runInChild(t)
		}
		return
	}
	const size = 1 << 30
	p, err := endpoint.Open(iwarp.Driver{}, unlimited)
	require.NoError(t, err)
	defer p.Close()
	limit := mappedBytes(t, "VmData") + size*3/2
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: limit, Max: limit}))

	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			_, err := p.Alloc(size, cm.Local)
			if err != nil {
				assert.ErrorIs(t, err, cm.ErrLimit)
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, size, p.Stats().RegisteredBytes)
}

// runInChild runs the test t again in a process of its own, with WV_TEST_CHILD set.
func runInChild(t *testing.T) {
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	// Each new thread takes address space, and more if the C library gives it an arena.
	child.Env = append(os.Environ(), "WV_TEST_CHILD=1", "GOMAXPROCS=2", "MALLOC_ARENA_MAX=1")
	out, err := child.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// mappedBytes returns one of the sizes in this process's status file.
func mappedBytes(t *testing.T, field string) uint64 {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	match := regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(status)
	require.NotNil(t, match)
	kib, err := strconv.ParseUint(string(match[1]), 10, 64)
	require.NoError(t, err)
	return kib << 10
}
