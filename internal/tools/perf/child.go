package perf

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

// childTimeout is how long a child may take to listen, and to exit, before it is killed.
const childTimeout = 40 * time.Second

// Child is a server in a second process of this program.
type Child struct {
	// Addr is where it listens.
	Addr string

	cmd    *exec.Cmd
	stdin  io.Closer
	stderr strings.Builder
}

// StartChild runs this program again with args. The child must print "listening on ADDR"
// first and little after it, and must serve under [UntilOrphaned].
func StartChild(args ...string) (*Child, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c := &Child{cmd: exec.Command(program, args...)}
	c.cmd.Stderr = &c.stderr
	stdout, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	c.stdin, err = c.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := c.cmd.Start(); err != nil {
		return nil, err
	}
	defer c.killLater().Stop()
	line, _ := bufio.NewReader(stdout).ReadString('\n') // If there is none, Stop says why.
	addr, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	if !ok {
		return nil, errors.Join(errors.New("the server did not start"), c.Stop())
	}
	c.Addr = addr
	return c, nil
}

// Stop ends the child and waits for it. If it has failed, the error has its standard error.
func (c *Child) Stop() error {
	defer c.killLater().Stop()
	_ = c.stdin.Close() // Wait reports what matters.
	if err := c.cmd.Wait(); err != nil {
		return fmt.Errorf("the server's process: %w: %s", err, strings.TrimSpace(c.stderr.String()))
	}
	return nil
}

func (c *Child) killLater() *time.Timer {
	return time.AfterFunc(childTimeout, func() { _ = c.cmd.Process.Kill() })
}

// UntilOrphaned returns a context that also ends when the parent calls [Child.Stop] or dies,
// both of which close standard input. A read of that cannot be interrupted on every system,
// so only the exit of the process is sure to end the goroutine that reads it.
func UntilOrphaned(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	return ctx
}
