// Package child starts another process, exchanges lines with it, and ends it.
//
// A child reads its orders from standard input and answers on standard output. The end of its
// input tells it to exit, which also covers a parent that has died.
package child

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// patience is how long a child may take to listen, and to exit, before it is killed.
const patience = 40 * time.Second

// Process is a child as its parent sees it. It needs Stop or Wait.
type Process struct {
	cmd    *exec.Cmd
	in     io.WriteCloser
	out    *bufio.Reader
	stderr strings.Builder
	reap   func() error
}

// Self returns the command that runs this program again.
func Self(args ...string) *exec.Cmd {
	program, err := os.Executable()
	cmd := exec.Command(program, args...)
	cmd.Err = err
	// Under the race detector, a process would otherwise sleep for a second as it exits.
	cmd.Env = append(os.Environ(), "GORACE="+os.Getenv("GORACE")+" atexit_sleep_ms=0")
	return cmd
}

// Start starts cmd. It keeps the child's standard error, unless cmd has a place for that.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, reap: sync.OnceValue(cmd.Wait)}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	dieWithParent(cmd)
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	p.out = bufio.NewReader(out)
	if p.in, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return p, nil
}

const announcement = "listening on "

// Announce tells the parent, or the user, where this process listens.
func Announce(w io.Writer, addr net.Addr) { _, _ = fmt.Fprint(w, announcement, addr, "\n") }

// StartServer starts a child whose first line is that of [Announce], and returns its address.
func StartServer(cmd *exec.Cmd) (_ *Process, addr string, _ error) {
	p, err := Start(cmd)
	if err != nil {
		return nil, "", err
	}
	defer time.AfterFunc(patience, p.Kill).Stop()
	line, _ := p.Receive() // If there is none, Stop says why.
	addr, ok := strings.CutPrefix(line, announcement)
	if !ok {
		return nil, "", errors.Join(errors.New("the server did not start"), p.Stop())
	}
	return p, addr, nil
}

// Pid returns the child's process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Send gives the child one line.
func (p *Process) Send(line string) error {
	_, err := fmt.Fprintln(p.in, line)
	return err
}

// Receive returns the child's next line. It fails once the child has exited.
func (p *Process) Receive() (string, error) {
	line, err := p.out.ReadString('\n')
	return strings.TrimSpace(line), err
}

// Kill ends the child at once. It does nothing to one that has exited.
func (p *Process) Kill() { _ = p.cmd.Process.Kill() }

// Stop ends the child's input, and waits for its exit.
func (p *Process) Stop() error {
	defer time.AfterFunc(patience, p.Kill).Stop()
	_ = p.in.Close() // Wait reports what matters.
	return p.Wait()
}

// Wait waits for the child's exit, and may be called again. If the child has failed, the
// error has its standard error.
func (p *Process) Wait() error {
	if err := p.reap(); err != nil {
		return fmt.Errorf("the child process: %w: %s", err, p.Stderr())
	}
	return nil
}

// Stderr waits for the child's exit, and returns what it has printed on standard error.
func (p *Process) Stderr() string {
	_ = p.reap() // Wait reports it.
	return strings.TrimSpace(p.stderr.String())
}

// Orders is for the child. It returns the lines that its parent sends, and a context that also ends
// with them. A read of standard input cannot be interrupted on every system, so only the exit of
// the process is sure to end the goroutine that reads it.
func Orders(ctx context.Context) (context.Context, <-chan string) {
	ctx, cancel := context.WithCancel(ctx)
	orders := make(chan string)
	go func() {
		defer close(orders)
		defer cancel()
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			orders <- lines.Text()
		}
	}()
	return ctx, orders
}
