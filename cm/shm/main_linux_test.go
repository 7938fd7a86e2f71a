package shm

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

var long = flag.Bool("long", false, "run the tests of scale, time and kills at full size")

// scale returns the size for this run.
func scale(short, full int) int {
	if *long {
		return full
	}
	return short
}

const (
	anyPort  = "127.0.0.1:0"
	patience = time.Minute
	// roleVariable makes the test binary play one of the roles, with an argument.
	roleVariable = "SHM_TEST_ROLE"
)

func TestMain(m *testing.M) {
	if role, argument, ok := strings.Cut(os.Getenv(roleVariable), " "); ok {
		go func() { // the parent's end is the child's
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(1)
		}()
		roles[role](argument)
		select {}
	}
	goleak.VerifyTestMain(m)
}

// must is for children, which have no test to fail.
func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// child is another process, which the test's end kills.
type child struct {
	*os.Process
	said string // its first line
	kill func()
}

func spawn(t testing.TB, role, argument string) *child {
	t.Helper()
	return spawnWith(t, nil, role, argument)
}

func spawnWith(t testing.TB, attributes *syscall.SysProcAttr, role, argument string) *child {
	t.Helper()
	cmd := exec.Command(must(os.Executable()))
	cmd.SysProcAttr = attributes
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role+" "+argument), os.Stderr
	must(cmd.StdinPipe())
	stdout := must(cmd.StdoutPipe())
	require.NoError(t, cmd.Start())
	c := &child{Process: cmd.Process, kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // it may have exited
		_ = cmd.Wait()
	})}
	t.Cleanup(c.kill)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	c.said = strings.TrimSpace(line)
	return c
}

// stop returns once SIGSTOP has stopped every thread.
func (c *child) stop(t *testing.T) {
	require.NoError(t, c.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(c.Pid, nil, syscall.WUNTRACED, nil)
	require.NoError(t, err)
}

func provider(t testing.TB, d Driver) *endpoint.Provider {
	t.Helper()
	p, err := endpoint.Open(d, endpoint.Config{ConnectTimeout: patience})
	require.NoError(t, err)
	t.Cleanup(func() { closeLossy(t, p) })
	return p
}

// closeLossy allows for killed peers and corrupted links. Package endpoint tests the losses.
func closeLossy(t testing.TB, p *endpoint.Provider) {
	if err := p.Close(); !errors.Is(err, cm.ErrUndelivered) {
		assert.NoError(t, err)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting for %s", what)
	}
}

// holdings are this process's segments and descriptors.
type holdings struct{ segments, descriptors int }

func held() holdings {
	return holdings{
		strings.Count(string(must(os.ReadFile("/proc/self/maps"))), "/memfd:wv-shm"),
		len(must(os.ReadDir("/proc/self/fd"))),
	}
}

func returnsTo(t *testing.T, baseline holdings) {
	t.Helper()
	eventually(t, fmt.Sprintf("%+v", baseline), func() bool { return held() == baseline })
}

// resident returns a process's resident bytes of one kind: VmRSS or RssShmem.
func resident(pid int, field string) int {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))), field+":")
	return must(strconv.Atoi(strings.Fields(rest)[0])) << 10
}
