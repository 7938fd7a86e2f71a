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
	"slices"
	"strings"
)

// recipes has, for each program, the command that builds it as OUT and what that needs.
var recipes = map[string]struct{ command, needs string }{
	"probe":    {"go build -buildvcs=false -o OUT ./probe", "Go"},
	"wvsim":    {"go build -C ../.. -buildvcs=false -o OUT ./cmd/wvsim", "Go"},
	"conns":    {"go build -buildvcs=false -o OUT ./conns", "Go"},
	"gonet":    {"go build -buildvcs=false -o OUT ./gonet", "Go"},
	"streams":  {"go build -buildvcs=false -o OUT ./streams", "Go"},
	"links":    {"go build -buildvcs=false -o OUT ./links", "Go"},
	"pools":    {"go test -c -vet=off -o OUT ./pools", "Go"},
	"tcpfloor": {"gcc -O2 -o OUT c/tcpfloor.c -lpthread", "gcc"},
	"fabric":   {"gcc -O2 -o OUT c/fabric.c -lfabric -lpthread", "gcc and libfabric-dev"},
}

// findUCX tells the probe where ucx_perftest is, if any subject needs it. It returns a sentence
// that names the version, since their rates differ widely.
func findUCX(ctx context.Context, program string, subjects []subject) (note string, _ error) {
	if !slices.ContainsFunc(subjects, func(s subject) bool { return s.ucx }) {
		return "", nil
	}
	found, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("these rows need UCX's ucx_perftest, on the PATH or named by -ucx: %w", err)
	}
	info, _ := output(ctx, filepath.Join(filepath.Dir(found), "ucx_info"), "-v") // Without it, the version is unknown.
	version := cmp.Or(regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(info), "unknown")
	return "UCX's version is " + version + ".\n", os.Setenv("PROBE_UCX_PERFTEST", found)
}

// prepare checks that the subjects can run here, and builds their programs in bin.
func prepare(ctx context.Context, bin string, subjects []subject) error {
	if _, err := os.Stat("c/fabric.c"); err != nil {
		return errors.New("run this command in benchmarks/peers, since it builds the programs there")
	}
	if slices.ContainsFunc(subjects, subject.networked) {
		if _, err := output(ctx, slices.Concat(setting{}.inNamespace(), []string{"true"})...); err != nil {
			return fmt.Errorf("a network namespace needs Linux, root, util-linux and iproute2: %w", err)
		}
	}
	built := map[string]bool{}
	for _, s := range subjects {
		if built[s.program] {
			continue
		}
		built[s.program] = true
		recipe := recipes[s.program]
		argv := strings.Fields(recipe.command)
		argv[slices.Index(argv, "OUT")] = filepath.Join(bin, s.program)
		if _, err := output(ctx, argv...); err != nil {
			return fmt.Errorf("building %s, which needs %s: %w", s.program, recipe.needs, err)
		}
	}
	return nil
}
