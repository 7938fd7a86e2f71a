//go:build rdma && linux && cgo

package rdmacm

import (
	"context"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// connectUntil is connect for siw, which waits inside the call for TCP to connect: two minutes, if
// the host is dead. The call is a write to the channel. A signal ends the wait, but Go's handlers
// have the kernel start the write again. So it goes through a descriptor of its own, and the end of
// ctx first makes that one unwritable.
func connectUntil(ctx context.Context, id cmID, o offer) error {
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
	thread, interrupted := unix.Gettid(), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		// Neither fails while the descriptors and the thread exist. The runtime expects stray SIGURGs.
		_ = unix.Dup3(unwritable, own, unix.O_CLOEXEC)
		_ = unix.Tgkill(unix.Getpid(), thread, unix.SIGURG)
	})
	err := id.connectThrough(own, o)
	if stopped := stop(); !stopped {
		<-interrupted
	}
	return err
}
