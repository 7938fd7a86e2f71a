//go:build rdma && guest

package rdmacm_test

import (
	"context"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/tests/testnet"
)

// Go's runtime sends its threads this signal whenever it likes.
func TestSiwConnectIsDeafToStraySignals(t *testing.T) {
	n := siw(t)
	client, l := n.Provider(t, defaults), n.Listen(t, n.Provider(t, defaults))
	ctx, stop := context.WithCancel(testnet.Context(t))
	var signalling sync.WaitGroup
	defer signalling.Wait()
	defer stop()
	signalling.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			threads, _ := os.ReadDir("/proc/self/task")
			for _, thread := range threads {
				id, _ := strconv.Atoi(thread.Name())
				_ = unix.Tgkill(os.Getpid(), id, unix.SIGURG) // it may have exited
			}
		}
	})
	for range 40 {
		active, passive := testnet.Connect(t, client, l)
		active.Free()
		passive.Free()
	}
}
