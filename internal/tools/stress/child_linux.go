package stress

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

const canStop = true

// diesWithParent also covers a stopped child, which cannot see its input end.
func diesWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// stop returns when every thread of the process has stopped, or it has exited.
func (c *child) stop() {
	err := c.cmd.Process.Signal(syscall.SIGSTOP)
	for again := err == nil; again; again = errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, c.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
}

func (c *child) resume() { _ = c.cmd.Process.Signal(syscall.SIGCONT) }
