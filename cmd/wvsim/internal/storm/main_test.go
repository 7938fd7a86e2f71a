package storm

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

var full = flag.Bool("full", false, "run the storms at their full sizes")

func size(small, large int) int {
	if *full {
		return large
	}
	return small
}

// asRole, set in the environment, makes the test binary play one of roles.
const asRole = "WV_STORM_ROLE"

// A role is a child process's main function. It gets the lines of its standard input,
// and ctx ends with that.
var roles = map[string]func(ctx context.Context, args []string, orders <-chan string) error{}

func TestMain(m *testing.M) {
	args := strings.Fields(os.Getenv(asRole))
	if len(args) == 0 {
		goleak.VerifyTestMain(m)
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	orders := make(chan string)
	go func() {
		defer close(orders)
		defer stop()
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			orders <- in.Text()
		}
	}()
	if err := roles[args[0]](ctx, args[1:], orders); err != nil {
		fmt.Fprintln(os.Stderr, args, err)
		os.Exit(1)
	}
}

// child is a process that plays a role until the test ends.
type child struct {
	*os.Process
	t   *testing.T
	in  io.Writer
	out *bufio.Scanner
}

func startChild(t *testing.T, role string, attr *syscall.SysProcAttr, files ...*os.File) *child {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = append(os.Environ(), asRole+"="+role), os.Stderr, attr
	cmd.ExtraFiles = files
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it has been killed
	lines := bufio.NewScanner(out)
	lines.Buffer(nil, 16<<20)
	return &child{cmd.Process, t, in, lines}
}

// ask sends the child a line, and returns its next.
func (c *child) ask(order string) string {
	_, err := fmt.Fprintln(c.in, order)
	require.NoError(c.t, err)
	require.True(c.t, c.out.Scan(), "the child did not answer %q", order)
	return c.out.Text()
}
