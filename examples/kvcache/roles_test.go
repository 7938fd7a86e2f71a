package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/child"
)

// roleVariable has the test binary play one of the roles, with the command's flags as its arguments.
const roleVariable = "KVCACHE_TEST_ROLE"

var roles = map[string]func(options) error{
	"node":   beNode,
	"client": beClient,
	"plain":  servePlain,
	"get":    func(o options) error { return o.run(context.Background(), []string{"get", "k"}, nil, os.Stdout) },
}

func inRole(role string, flags ...string) *exec.Cmd {
	cmd := child.Self(flags...)
	cmd.Env = append(cmd.Env, roleVariable+"="+role)
	return cmd
}

// playRole returns only if this process has none.
func playRole() {
	role := roles[os.Getenv(roleVariable)]
	if role == nil {
		return
	}
	o, _ := parse(os.Args[1:]...)
	if err := role(o); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// report is the line with which a node or client answers each order, and which it prints as it exits.
type report struct {
	endpoint.Stats
	Heap, Goroutines int
	// Tallies has a client's calls to each node.
	Tallies []tally
}

// printReport measures the memory only if the order asks for that, since it takes a while.
func printReport(p *endpoint.Provider, order string, tallies []tally) {
	r := report{Stats: p.Stats(), Goroutines: runtime.NumGoroutine(), Tallies: tallies}
	if order == "measure" {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // The first has only moved what sync.Pools hold.
		runtime.ReadMemStats(&m)
		r.Heap = int(m.HeapAlloc + m.StackInuse)
	}
	_ = json.NewEncoder(os.Stdout).Encode(r) // The parent notices.
}

// beNode is the command's serve.
func beNode(o options) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	ctx, orders := child.Orders(ctx)
	p, err := o.open()
	if err != nil {
		return err
	}
	go func() {
		for order := range orders {
			printReport(p, order, nil)
		}
	}()
	err = o.serve(ctx, p, os.Stdout)
	printReport(p, "", nil)
	return err
}
