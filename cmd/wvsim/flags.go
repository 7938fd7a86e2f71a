package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/wv/wv/cmd/wvsim/internal/perf"
	"github.com/wv/wv/internal/hostport"
)

// maxCount bounds cycles, trials and rounds.
const maxCount = math.MaxInt32

// syntax is what a flag accepts. Its name is shown in the help.
type syntax[T any] struct {
	name  string
	parse func(string) (T, error)
}

// flagValue is a flag that sets a variable. What the variable holds at first is its default.
type flagValue[T any] struct {
	syntax[T]
	to *T
}

// addFlag takes the flag's name, which a comma and its short form may follow.
func addFlag[T any](cmd *cobra.Command, to *T, names string, s syntax[T], usage string) {
	name, short, _ := strings.Cut(names, ",")
	cmd.Flags().VarP(flagValue[T]{s, to}, name, short, usage)
}

func (f flagValue[T]) Type() string   { return f.name }
func (f flagValue[T]) String() string { return fmt.Sprint(*f.to) }

func (f flagValue[T]) Set(s string) (err error) {
	*f.to, err = f.parse(s)
	return err
}

// addChoice adds a flag that takes one of some words in any letter case, and by default the first.
func addChoice(cmd *cobra.Command, to *string, name, usage string, words ...string) {
	*to = words[0]
	addFlag(cmd, to, name, syntax[string]{strings.Join(words, "|"), func(s string) (string, error) {
		_, err := findWord(words, s)
		return strings.ToLower(s), err
	}}, usage)
	complete(cmd, name, words)
}

func findWord(words []string, s string) (int, error) {
	if i := slices.Index(words, strings.ToLower(s)); i >= 0 {
		return i, nil
	}
	return 0, fmt.Errorf("want %s", strings.Join(words, " or "))
}

func complete(cmd *cobra.Command, flag string, words []string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

// upTo is a whole number from 1 up to a limit.
func upTo(most int) syntax[int] {
	return syntax[int]{"N", func(s string) (int, error) {
		if n, err := strconv.Atoi(s); err == nil && n >= 1 && n <= most {
			return n, nil
		}
		return 0, fmt.Errorf("want a whole number from 1 to %d", most)
	}}
}

// between is a time within limits.
func between(least, most time.Duration) syntax[time.Duration] {
	return syntax[time.Duration]{"duration", func(s string) (time.Duration, error) {
		if d, err := time.ParseDuration(strings.ToLower(s)); err == nil && d >= least && d <= most {
			return d, nil
		}
		return 0, fmt.Errorf("want a time with its unit, such as 500us or 1ms, from %v to %v", least, most)
	}}
}

var localAddress, remoteAddress = address(0), address(1)

func address(leastPort uint16) syntax[string] {
	return syntax[string]{"host:port", func(s string) (string, error) {
		_, port, err := hostport.Split(s)
		switch {
		case err != nil:
			return "", fmt.Errorf("%w; an address looks like 127.0.0.1:7471, [::1]:7471 or localhost:7471", err)
		case port < leastPort:
			return "", errors.New("want a port from 1 to 65535")
		}
		return s, nil
	}}
}

// list is the values of a flag that takes several.
type list[T fmt.Stringer] []T

func (l list[T]) String() string {
	var words []string
	for _, v := range l {
		words = append(words, v.String())
	}
	return strings.Join(words, ",")
}

// listOf is values separated by commas, in any letter case. A flag that is given again adds to them.
func listOf[T fmt.Stringer](parse func(string) (T, error)) syntax[list[T]] {
	var given list[T]
	return syntax[list[T]]{"list", func(s string) (list[T], error) {
		for word := range strings.SplitSeq(s, ",") {
			v, err := parse(strings.ToLower(strings.TrimSpace(word)))
			if err != nil {
				return nil, fmt.Errorf("%q: %w", word, err)
			}
			given = append(given, v)
		}
		return given, nil
	}}
}

func parseOp(s string) (perf.Op, error) {
	i, err := findWord(perf.OpNames, strings.Replace(s, "net.conn", "conn", 1))
	return perf.Op(i), err
}

// byteSize is a number of bytes. Its units are powers of 1,024, however they are spelled.
type byteSize int

var (
	sizeSyntax = regexp.MustCompile(`^([\d.]+) *(?:([kmg])i?)?b?$`)
	sizeUnits  = map[string]float64{"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
	errSize    = errors.New("want a whole number of bytes from 1 to " + byteSize(perf.MaxSize).String() + ", such as 64, 4K or 1MiB")
)

func parseSize(s string) (byteSize, error) {
	m := sizeSyntax.FindStringSubmatch(s)
	if m == nil {
		return 0, errSize
	}
	n, err := strconv.ParseFloat(m[1], 64)
	n *= sizeUnits[m[2]]
	if err != nil || n < 1 || n > perf.MaxSize || n != math.Trunc(n) {
		return 0, errSize
	}
	return byteSize(n), nil
}

func (b byteSize) String() string {
	unit := ""
	for _, next := range []string{"K", "M", "G"} {
		if b%1024 == 0 {
			b, unit = b/1024, next
		}
	}
	return strconv.Itoa(int(b)) + unit
}

func addWorkers(cmd *cobra.Command, to *int) {
	addFlag(cmd, to, "workers", upTo(10_000), "workers of each provider (default: the library's)")
}

// serverFlags choose between a run's own server and a "wvsim serve".
type serverFlags struct{ listen, connect string }

func (f *serverFlags) addServerFlags(cmd *cobra.Command) {
	addFlag(cmd, &f.listen, "listen", localAddress, "address of the run's own server"+defaultListen)
	addFlag(cmd, &f.connect, "connect", remoteAddress, `address of a "wvsim serve" to use instead`)
	cmd.Args = cobra.MatchAll(cmd.Args, func(*cobra.Command, []string) error {
		if f.listen != "" && f.connect != "" {
			return errors.New("give --listen or --connect, not both")
		}
		return nil
	})
}

const defaultListen = " (default: a free port on loopback, or on the RDMA device)"
