package shm

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// cpuTime returns how long the threads of a process have run.
func cpuTime(pid int) (total time.Duration) {
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))) {
		total += time.Duration(must(strconv.ParseInt(strings.Fields(string(must(os.ReadFile(path))))[0], 10, 64)))
	}
	return total
}

func TestIdleConnections(t *testing.T) {
	n := scale(1000, 10_000)
	server, client := spawn(t, "server", anyPort), provider(t, Driver{})
	dial(t, client, server.said, "")
	both := func(field string) int { return resident(os.Getpid(), field) + resident(server.Pid, field) }
	baseline, all, shared := held(), both("VmRSS"), both("RssShmem")
	for range n {
		dial(t, client, server.said, "")
	}
	all, shared = (both("VmRSS")-all)/n, (both("RssShmem")-shared)/n/2
	t.Logf("%d connections: %d resident bytes each in both processes together, with %d shared bytes counted twice", n, all, shared)
	assert.Equal(t, baseline, held(), "a connection needs no descriptor or mapping")
	assert.Less(t, all, 64<<10)

	window := time.Duration(scale(100, 2000)) * time.Millisecond
	eventually(t, "the server to use no processor time", func() bool {
		before := cpuTime(server.Pid)
		time.Sleep(window)
		used := cpuTime(server.Pid) - before
		t.Logf("the server used %v of processor time in %v", used, window)
		return used < window/1000
	})
}

func TestCyclesDoNotGrowTheReservation(t *testing.T) {
	const inFlight = 16
	n := scale(4000, 1_000_000)
	server, client := spawn(t, "server", anyPort), provider(t, Driver{})
	dial(t, client, server.said, "")
	baseline := held()
	var wg sync.WaitGroup
	for range inFlight {
		wg.Go(func() {
			for range n / inFlight {
				ep, err := client.Dial(forever, server.said, cm.Params{})
				if !assert.NoError(t, err) {
					return
				}
				ep.Free()
			}
		})
	}
	wg.Wait()
	require.Equal(t, baseline, held())

	shared := resident(server.Pid, "RssShmem")
	t.Logf("%d cycles, %d at a time, left %d KiB of the segment resident", n, inFlight, shared>>10)
	assert.Less(t, shared, 2<<20)
}

func TestIdleLinkGivesItsPagesBack(t *testing.T) {
	if !*long {
		t.Skip("it waits for 3 seconds, and needs -long")
	}
	server := spawn(t, "server", anyPort)
	require.NoError(t, exchange(forever, dial(t, provider(t, Driver{}), server.said, wantEcho), stormData()))
	const twoSlabsAndAHeader = 320 << 10
	require.Greater(t, resident(server.Pid, "RssShmem"), twoSlabsAndAHeader)
	eventually(t, "the pages to go", func() bool { return resident(server.Pid, "RssShmem") <= twoSlabsAndAHeader })
}
