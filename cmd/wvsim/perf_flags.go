package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/wv/wv/internal/tools/perf"
)

// list is a flag that takes values separated by commas, in any letter case. Given again,
// it adds to them.
type list[T fmt.Stringer] struct {
	values []T
	parse  func(string) (T, error)
	given  bool
}

func addList[T fmt.Stringer](cmd *cobra.Command, name, usage string, parse func(string) (T, error), values ...T) *list[T] {
	l := &list[T]{values: values, parse: parse}
	cmd.Flags().Var(l, name, usage)
	return l
}

func (l *list[T]) Type() string { return "list" }

func (l *list[T]) String() string {
	var words []string
	for _, v := range l.values {
		words = append(words, v.String())
	}
	return strings.Join(words, ",")
}

func (l *list[T]) Set(s string) error {
	if !l.given {
		l.values, l.given = nil, true
	}
	for word := range strings.SplitSeq(s, ",") {
		v, err := l.parse(strings.ToLower(strings.TrimSpace(word)))
		if err != nil {
			return fmt.Errorf("%q: %w", word, err)
		}
		l.values = append(l.values, v)
	}
	return nil
}

func parseOp(s string) (perf.Op, error) {
	i := slices.Index(perf.OpNames, strings.Replace(s, "net.conn", "conn", 1))
	if i < 0 {
		return 0, fmt.Errorf("want %s", strings.Join(perf.OpNames, " or "))
	}
	return perf.Op(i), nil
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
