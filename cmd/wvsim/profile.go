package main

import (
	"errors"
	"os"
	"runtime/pprof"

	"github.com/spf13/cobra"
)

// profileVariable names a path in the environment. If it is set, a command writes its CPU
// profile to PATH.COMMAND. The server that perf starts inherits it.
const profileVariable = "WVSIM_CPUPROFILE"

func profiled(do func(*cobra.Command) error) func(*cobra.Command) error {
	return func(cmd *cobra.Command) (err error) {
		path := os.Getenv(profileVariable)
		if path == "" {
			return do(cmd)
		}
		file, err := os.Create(path + "." + cmd.Name())
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
		return do(cmd)
	}
}
