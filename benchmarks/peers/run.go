package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/internal/child"
	"github.com/wv/wv/internal/testcert"
)

const runTimeout = 2 * time.Minute

// run is the command lines of one measurement. In them, ADDR is where the previous process
// listens, CERTS is a directory with certificates, and {A|B} is A, or B in a smoke run.
type run struct {
	server, relay, client string // The first two may be empty.
	env                   string // variables for all three, separated by spaces
	mtu                   int    // of the namespace's loopback
	busy                  int    // processes that spin meanwhile
}

// recipes has, for each program that is built here, the command that builds it as OUT.
var recipes = map[string]string{
	"wvsim":    "go build -C ../.. -buildvcs=false -o OUT ./cmd/wvsim",
	"probe":    "go build -buildvcs=false -o OUT ./probe",
	"pools":    "go test -c -vet=off -o OUT ./pools",
	"tcpfloor": "gcc -O2 -o OUT c/tcpfloor.c -lpthread",
	"fabric":   "gcc -O2 -o OUT c/fabric.c -lfabric -lpthread",
}

// runner builds and runs the programs.
type runner struct {
	smoke        bool
	ucx          string            // the path of ucx_perftest
	paths        map[string]string // of the programs that it has found or built
	certificates string            // a directory
}

func (r *runner) measureAll(ctx context.Context, rows []row, rounds int) (history, error) {
	bin, err := os.MkdirTemp("", "peers")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(bin)
	r.paths, r.certificates = map[string]string{}, bin
	testcert.New().Write(bin, "host")
	runs, fields := runsOf(rows)
	for _, one := range runs {
		if err := r.prepare(ctx, bin, strings.Fields(one.client)[0]); err != nil {
			return nil, err
		}
	}
	return interleave(runs, rounds, func(round int, one run) (figures, error) {
		fmt.Fprintf(os.Stderr, "run %d of %d: %s\n", round+1, rounds, r.sized(one.client))
		ctx, cancel := context.WithTimeout(ctx, runTimeout)
		defer cancel()
		var out string
		var isolated errgroup.Group
		isolated.Go(func() (err error) {
			out, err = r.measure(ctx, one)
			return err
		})
		if err := isolated.Wait(); err != nil {
			return nil, errors.Join(context.Cause(ctx), err)
		}
		return parse(out, fields[one])
	})
}

func (r *runner) prepare(ctx context.Context, bin, program string) (err error) {
	switch {
	case r.paths[program] != "":
	case program == ucxProgram:
		if r.paths[program], err = exec.LookPath(r.ucx); err != nil {
			return fmt.Errorf("these rows need UCX's ucx_perftest, on the PATH or named by -ucx: %w", err)
		}
	default:
		path := filepath.Join(bin, program)
		if _, err := output(r.command(ctx, strings.Replace(recipes[program], "OUT", path, 1), "")); err != nil {
			return fmt.Errorf("building %s, which needs this command to run in benchmarks/peers, and Go, gcc and libfabric-dev: %w", program, err)
		}
		r.paths[program] = path
	}
	return nil
}

// measure returns what the client prints. It needs a goroutine of its own, whose thread it moves to a
// new network namespace, and with it the processes that it starts. The thread ends with the goroutine.
func (r *runner) measure(ctx context.Context, one run) (out string, err error) {
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return "", fmt.Errorf("a network namespace needs root: %w", err)
	}
	if _, err := output(r.command(ctx, fmt.Sprint("ip link set lo up mtu ", cmp.Or(one.mtu, 65536)), "")); err != nil {
		return "", err
	}
	for range one.busy {
		spinner, err := child.Start(exec.Command("sh", "-c", "while :; do :; done"))
		if err != nil {
			return "", err
		}
		defer spinner.Stderr() // which reaps it
		defer spinner.Kill()
	}
	var addr string
	for _, line := range []string{one.server, one.relay} {
		if line == "" {
			continue
		}
		start := child.StartServer
		if strings.HasPrefix(line, ucxProgram) {
			start = startUCX
		}
		server, listening, failed := start(r.command(ctx, strings.Replace(line, "ADDR", addr, 1), one.env))
		if failed != nil {
			return "", failed
		}
		defer func() { err = errors.Join(err, server.Stop()) }()
		addr = listening
	}
	return output(r.command(ctx, strings.Replace(one.client, "ADDR", addr, 1), one.env))
}

var sizeChoice = regexp.MustCompile(`\{(.*?)\|(.*?)\}`)

func (r *runner) sized(line string) string {
	if r.smoke {
		return sizeChoice.ReplaceAllString(line, "$2")
	}
	return sizeChoice.ReplaceAllString(line, "$1")
}

func (r *runner) command(ctx context.Context, line, env string) *exec.Cmd {
	words := strings.Fields(r.sized(line))
	for i := range words {
		words[i] = strings.Replace(words[i], "CERTS", r.certificates, 1)
	}
	cmd := exec.CommandContext(ctx, cmp.Or(r.paths[words[0]], words[0]), words[1:]...)
	cmd.Env = append(os.Environ(), strings.Fields(env)...)
	return cmd
}

// output returns a command's standard output, or an error with all that it printed.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(out), nil
}
