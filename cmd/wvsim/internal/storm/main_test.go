package storm

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/internal/child"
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
	ctx, orders := child.Orders(context.Background())
	if err := roles[args[0]](ctx, args[1:], orders); err != nil {
		fmt.Fprintln(os.Stderr, args, err)
		os.Exit(1)
	}
}

// actor is a process that plays a role until the test ends.
type actor struct {
	*child.Process
	t *testing.T
}

func startActor(t *testing.T, role string, attr *syscall.SysProcAttr, files ...*os.File) *actor {
	cmd := child.Self()
	cmd.Env, cmd.Stderr, cmd.SysProcAttr, cmd.ExtraFiles = append(cmd.Env, asRole+"="+role), os.Stderr, attr, files
	p, err := child.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() {
		p.Kill()
		_ = p.Wait() // It reports the kill.
	})
	return &actor{p, t}
}

// ask sends the actor a line, and returns its next.
func (a *actor) ask(order string) string {
	require.NoError(a.t, a.Send(order))
	answer, err := a.Receive()
	require.NoError(a.t, err, "the child did not answer %q", order)
	return answer
}
