package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/internal/hostport"
)

// maxCount bounds cycles, trials and rounds.
const maxCount = math.MaxInt32

// choice is a flag that takes one of some words, in any letter case.
type choice struct {
	value string
	words []string
}

// addChoice adds a flag whose default is the first word.
func addChoice(cmd *cobra.Command, name, usage string, words ...string) *choice {
	c := &choice{value: words[0], words: words}
	cmd.Flags().Var(c, name, usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
	return c
}

func (c *choice) Type() string   { return strings.Join(c.words, "|") }
func (c *choice) String() string { return c.value }

func (c *choice) Set(s string) error {
	if s = strings.ToLower(s); !slices.Contains(c.words, s) {
		return fmt.Errorf("want %s", strings.Join(c.words, " or "))
	}
	c.value = s
	return nil
}

// number is a flag that takes a whole number from 1 up to a limit.
type number struct{ value, most int }

func addNumber(cmd *cobra.Command, name, short string, value, most int, usage string) *number {
	n := &number{value, most}
	cmd.Flags().VarP(n, name, short, usage)
	return n
}

func addWorkers(cmd *cobra.Command) *number {
	return addNumber(cmd, "workers", "", 0, 10_000, "workers of each provider (default: the library's)")
}

func (n *number) Type() string   { return "N" }
func (n *number) String() string { return strconv.Itoa(n.value) }

func (n *number) Set(s string) (err error) {
	if n.value, err = strconv.Atoi(s); err != nil || n.value < 1 || n.value > n.most {
		return fmt.Errorf("want a whole number from 1 to %d", n.most)
	}
	return nil
}

// duration is a flag that takes a time within limits.
type duration struct{ value, least, most time.Duration }

func addDuration(cmd *cobra.Command, name string, d duration, usage string) *duration {
	cmd.Flags().Var(&d, name, usage)
	return &d
}

func (d *duration) Type() string   { return "duration" }
func (d *duration) String() string { return d.value.String() }

func (d *duration) Set(s string) (err error) {
	if d.value, err = time.ParseDuration(strings.ToLower(s)); err != nil || d.value < d.least || d.value > d.most {
		return fmt.Errorf("want a time with its unit, such as 500us or 1ms, from %v to %v", d.least, d.most)
	}
	return nil
}

// address is a flag that takes host:port.
type address struct {
	value  string
	remote bool
}

func addListen(cmd *cobra.Command, value, usage string) *address {
	a := &address{value: value}
	cmd.Flags().Var(a, "listen", usage)
	return a
}

func addConnect(cmd *cobra.Command, usage string) *address {
	a := &address{remote: true}
	cmd.Flags().Var(a, "connect", usage)
	return a
}

func (a *address) Type() string   { return "host:port" }
func (a *address) String() string { return a.value }

func (a *address) Set(s string) error {
	_, port, err := hostport.Split(s)
	switch {
	case err != nil:
		return fmt.Errorf("%w; an address looks like 127.0.0.1:7471, [::1]:7471 or localhost:7471", err)
	case a.remote && port == 0:
		return errors.New("want a port from 1 to 65535")
	}
	a.value = s
	return nil
}
