// Command wvsim measures and exercises wv. Run "wvsim help" for its commands.
//
// The exit status is 1 for a failure or leak, and 2 for wrong usage.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)                            // a second signal ends the process at once
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // so that a closed pipe is a failed write like any other
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// failure is an error of a command that was used rightly. Any other is wrong usage.
type failure struct{ error }

// action returns a command's RunE. Its checks of usage belong in PreRunE.
func action(do func(*cobra.Command) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		if err := do(cmd); err != nil {
			return failure{err}
		}
		return nil
	}
}

// run returns the exit status.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	out := &checkedWriter{to: stdout, stop: stop}
	root := newRoot(out, stderr)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if failed := out.failure(); failed != nil {
		err = failure{errors.Join(fmt.Errorf("standard output: %w", failed), err)}
	}
	if err == nil {
		return 0
	}
	_, _ = fmt.Fprintf(stderr, "%s: %s\n", cmd.CommandPath(), strings.TrimSpace(err.Error()))
	if errors.As(err, new(failure)) {
		return 1
	}
	if cmd.Name() == "help" {
		cmd = root
	}
	help := fmt.Sprintf("Run \"%s --help\" for usage.\n", cmd.CommandPath())
	if errors.Is(err, errNoCommand) {
		help = "\n" + cmd.UsageString()
	}
	_, _ = io.WriteString(stderr, help)
	return 2
}

func newRoot(stdout, stderr io.Writer) *cobra.Command {
	root := &cobra.Command{
		Use:           "wvsim",
		Short:         "Measure and exercise wv, an RDMA endpoint manager",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.AddCommand(newBench(), newPerf(), newCrash(), newServe(), newPing(), newStress(), newStressPeer(), newDevices())

	// Left alone, cobra answers a missing or unknown word here with help and success.
	root.RunE = needCommand
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "completion":
			cmd.RunE = needCommand
		case "help":
			cmd.Args = helpTopic
		}
	}
	return root
}

var errNoCommand = errors.New("a command is missing")

func needCommand(*cobra.Command, []string) error { return errNoCommand }

func helpTopic(help *cobra.Command, args []string) error {
	if _, rest, err := help.Root().Find(args); err != nil || len(rest) > 0 {
		return fmt.Errorf("unknown command %q", strings.Join(args, " "))
	}
	return nil
}

func noArgs(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q: only flags are accepted", args[0])
	}
	return nil
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(unknown)"
}
