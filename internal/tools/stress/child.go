package stress

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
)

// child is a peer process, as its parent sees it.
type child struct {
	cmd     *exec.Cmd
	stdin   io.WriteCloser // the peer exits when this is closed
	orders  *json.Encoder
	records *json.Decoder
	stderr  strings.Builder
	last    record

	// wait reaps the process. It may be called again.
	wait func() error
}

// startChild starts a process, which needs close.
func startChild(command []string) (*child, error) {
	c := &child{cmd: exec.Command(command[0], command[1:]...)}
	c.cmd.Env = append(os.Environ(), "GORACE="+os.Getenv("GORACE")+" atexit_sleep_ms=0")
	c.cmd.Stderr, c.cmd.SysProcAttr = &c.stderr, diesWithParent()
	stdin, err := c.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	c.stdin, c.orders, c.records = stdin, json.NewEncoder(stdin), json.NewDecoder(stdout)
	c.wait = sync.OnceValue(c.cmd.Wait)
	if err := c.cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the peer: %w", err)
	}
	return c, nil
}

// readUntil reads records until the last one is wanted. It fails when the process has exited.
func (c *child) readUntil(wanted func(record) bool) error {
	for !wanted(c.last) {
		var next record
		if err := c.records.Decode(&next); err != nil {
			return fmt.Errorf("read the peer's record: %w", err)
		}
		c.last = next
	}
	return nil
}

// readAll returns when the process has exited.
func (c *child) readAll() { _ = c.readUntil(func(record) bool { return false }) }

// kill does nothing to a process that has been reaped.
func (c *child) kill() { _ = c.cmd.Process.Kill() }

// close kills and reaps the process, and returns what it has printed.
func (c *child) close() string {
	c.kill()
	_ = c.wait()
	return c.stderr.String()
}
