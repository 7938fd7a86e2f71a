package main

import (
	"context"
	"fmt"
	"os/exec"
)

// setting is the circumstances of a run. The zero value changes nothing.
type setting struct {
	mtu     int  // of the namespace's loopback
	oneProc bool // GOMAXPROCS=1
	busy    int  // processes that spin meanwhile
}

// inNamespace returns the words that run a command in a new network namespace. Each stage
// replaces the one before, so a kill reaches the program.
func (s setting) inNamespace() []string {
	script := "ip link set lo up"
	if s.mtu > 0 {
		script += fmt.Sprint(" mtu ", s.mtu)
	}
	if s.oneProc {
		script += " && export GOMAXPROCS=1"
	}
	return []string{"unshare", "--net", "sh", "-c", script + ` && exec "$@"`, "sh"}
}

// whileBusy calls run while n processes spin. Should this process be killed meanwhile, their
// limit on processor time ends them.
func whileBusy(ctx context.Context, n int, run func() (string, error)) (string, error) {
	for range n {
		spinner := exec.CommandContext(ctx, "sh", "-c", fmt.Sprintf("ulimit -t %.0f && while :; do :; done", runTimeout.Seconds()))
		if err := spinner.Start(); err != nil {
			return "", err
		}
		defer func() {
			_ = spinner.Process.Kill()
			_ = spinner.Wait() // It reports only the kill.
		}()
	}
	return run()
}
