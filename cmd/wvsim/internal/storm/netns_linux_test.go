//go:build netns

package storm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each case runs in a process with a network namespace of its own, the near side, and
// starts its peer in another, the far side. The namespaces end with the processes.
func isolated() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
}

// inNamespace, set in the environment, tells the test binary that it is a near side.
const inNamespace = "WV_STORM_IN_NAMESPACE"

// runIsolated runs all the cases at once. They mostly sleep, so -parallel is no fit limit.
func runIsolated(t *testing.T, cases map[string]func(*testing.T)) {
	var running sync.WaitGroup
	defer running.Wait()
	for name, test := range cases {
		if os.Getenv(inNamespace) == "" {
			test = rerunIsolated
		}
		running.Go(func() { t.Run(name, test) })
	}
}

func rerunIsolated(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=2m", fmt.Sprint("-full=", *full),
		"-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), inNamespace+"=1"), isolated()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "--- PASS: "+t.Name())
	t.Logf("%s", regexp.MustCompile(`measured: .*`).Find(out))
}

// side is one end of the veth pair.
type side struct{ device, ip, mac string }

var (
	near = side{"near", "192.0.2.1", "02:00:00:00:00:01"}
	far  = side{"far", "192.0.2.2", "02:00:00:00:00:02"}
)

const farAddr = "192.0.2.2:7471"

func (s side) up() string {
	return fmt.Sprintf("link set %s address %s up; address add %s/24 dev %[1]s", s.device, s.mac, s.ip)
}

// misdirect sends the packets for peer to a hardware address that nobody has, so that
// they leave without an error and vanish.
func (s side) misdirect(peer side) string {
	return fmt.Sprintf("neighbour replace %s lladdr 02:00:00:00:00:ff nud permanent dev %s", peer.ip, s.device)
}

// ip runs iproute2 commands, which are separated by semicolons.
func ip(commands string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.ReplaceAll(commands, "; ", "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %s: %w: %s", commands, err, out)
	}
	return nil
}

// farRole makes a role of serve, which calls ready once it listens at farAddr. The
// role's orders are iproute2 commands.
func farRole(serve func(ctx context.Context, args []string, ready func()) error) func(context.Context, []string, <-chan string) error {
	return func(ctx context.Context, args []string, orders <-chan string) error {
		if err := ip(<-orders); err != nil {
			return err
		}
		return serve(ctx, args, func() {
			fmt.Println("ok")
			go func() {
				for order := range orders {
					fmt.Println(cmp.Or[any](ip(order), "ok"))
				}
			}()
		})
	}
}

func startFar(t *testing.T, role string) *actor {
	c := startActor(t, role, isolated())
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", c.Pid())) // so that the host outlives a killed peer
	require.NoError(t, err)
	t.Cleanup(func() { _ = namespace.Close() })
	require.NoError(t, ip(fmt.Sprintf("link add name %s type veth peer name %s netns %d; %s", near.device, far.device, c.Pid(), near.up())))
	require.Equal(t, "ok", c.ask(far.up()))
	return c
}
