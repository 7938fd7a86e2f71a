package child

import (
	"errors"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// CanPause is true where [Process.Pause] works.
const CanPause = true

// dieWithParent also covers a paused child, which cannot see its input end.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}

// Pause returns when every thread of the child has stopped, or it has exited.
func (p *Process) Pause() {
	err := p.cmd.Process.Signal(syscall.SIGSTOP)
	for again := err == nil; again; again = errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, p.Pid(), new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
}

// Resume lets a paused child go on.
func (p *Process) Resume() { _ = p.cmd.Process.Signal(syscall.SIGCONT) }
