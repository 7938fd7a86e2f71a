//go:build rdma && guest

package rdmanet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/endpoint"
)

// The limit counts both ends here. Root is exempt from it.
func TestManyConnectionsFitInLockedMemory(t *testing.T) {
	const nobody = 65534
	cmd := child(t, "hoard")
	cmd.Path = "/proc/self/exe" // The binary's directory is root's alone.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	require.NoError(t, cmd.Run())
}

func init() { roles["hoard"] = hoard }

func hoard([]string) error {
	const limit, idle, busy = 8 << 20, 200, 8
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}); err != nil {
		return err
	}
	p, err := endpoint.Open(rdmacm.Driver{Device: "rxe0"}, endpoint.Config{})
	if err != nil {
		return err
	}
	if _, err := p.Alloc(limit+1, cm.Local); !errors.Is(err, cm.ErrLimit) {
		return errors.Join(errors.New("the limit does not hold"), err)
	}
	l, err := Listen(p, net.JoinHostPort(os.Getenv("RXE_ADDR"), "0"))
	if err != nil {
		return err
	}
	// Windows that have grown must leave room for the connections that come after them.
	for i := range busy + idle {
		size := 1
		if i < busy {
			size = 1 << 20
		}
		if err := connectAndSend(p, l, size); err != nil {
			return fmt.Errorf("connection %d: %w", i+1, err)
		}
	}
	return nil
}

func connectAndSend(p *endpoint.Provider, l net.Listener, size int) error {
	a, err := Dial(context.Background(), p, l.Addr().String())
	if err != nil {
		return err
	}
	b, err := l.Accept()
	if err != nil {
		return err
	}
	var g errgroup.Group
	g.Go(func() error {
		_, err := a.Write(make([]byte, size))
		return err
	})
	_, err = io.ReadFull(b, make([]byte, size))
	return errors.Join(err, g.Wait())
}
