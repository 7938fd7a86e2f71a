//go:build rdma && linux && cgo

package rdmacm

import (
	"context"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// leastConnectWait lets a connect to a live host finish, even if it is cancelled.
const leastConnectWait = 500 * time.Millisecond

// connectUntil is connect for siw, which waits inside the call for TCP to connect: two minutes, if
// the host is dead. The call is a write to the channel. A signal ends the wait, but Go's handlers
// have the kernel start the write again. So it goes through a descriptor of its own, and the end of
// ctx first makes that one unwritable.
//
// A signal also makes siw close a socket that has just connected. The repeated connect then finds
// its ports in use, and a siw listener that had yet to accept the socket takes the close for its own,
// and is freed twice. So the call is deaf to the signals that come all the time, such as the
// runtime's SIGURG. It is ended by SIGWINCH, which is rare and does no harm.
func connectUntil(ctx context.Context, id cmID, o offer) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("pipe2", err)
	}
	unwritable, own := pipe[0], pipe[1]
	defer unix.Close(unwritable)
	defer unix.Close(own)
	if err := unix.Dup3(id.channelFD(), own, unix.O_CLOEXEC); err != nil {
		return os.NewSyscallError("dup3", err)
	}

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, patience := unix.Gettid(), time.After(leastConnectWait)
	returned, interrupted := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		select {
		case <-returned:
		case <-patience:
			// Neither fails while the descriptors and the thread exist.
			_ = unix.Dup3(unwritable, own, unix.O_CLOEXEC)
			_ = unix.Tgkill(unix.Getpid(), thread, unix.SIGWINCH)
		}
	})
	err := id.connectThrough(own, o)
	close(returned)
	if stopped := stop(); !stopped {
		<-interrupted
	}
	return err
}
