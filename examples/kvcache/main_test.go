package main

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/testcert"
	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) {
	playRole()
	goleak.VerifyTestMain(m)
}

// parse returns the options for those flags, and the arguments behind them.
func parse(args ...string) (o options, rest []string) {
	flags := flag.NewFlagSet("kvcache", flag.PanicOnError)
	o.addTo(flags)
	_ = flags.Parse(args) // It panics instead.
	return o, flags.Args()
}

func tlsFlags(files testcert.Files) []string {
	return []string{"-cert", files.Cert, "-key", files.Key, "-ca", files.CA}
}

func readAddr(t testing.TB, r *bufio.Reader) string {
	line, err := r.ReadString('\n')
	require.NoError(t, err)
	addr, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	require.True(t, ok, line)
	return addr
}

// serveCommand runs a node until the test ends, and returns its address.
func serveCommand(t *testing.T, flags ...string) string {
	o, _ := parse(append(flags, "-addr", "localhost:0")...)
	r, w := io.Pipe()
	go func() { w.CloseWithError(o.run(t.Context(), []string{"serve"}, nil, w)) }()
	lines := bufio.NewReader(r)
	t.Cleanup(func() {
		rest, err := io.ReadAll(lines)
		assert.NoError(t, err)
		assert.Equal(t, "draining\n", string(rest))
	})
	return readAddr(t, lines)
}

func TestCommand(t *testing.T) {
	trusted := tlsFlags(testcert.New().Write(t.TempDir(), "node"))
	stranger := tlsFlags(testcert.New().Write(t.TempDir(), "stranger"))
	common := append(trusted, "-slots", "2", "-size", "10000", "-timeout", testnet.Patience.String())
	nodes := serveCommand(t, common...) + ", " + serveCommand(t, common...)
	run := func(in []byte, args ...string) ([]byte, error) {
		var out bytes.Buffer
		o, rest := parse(slices.Concat(common, []string{"-addr", nodes}, args)...)
		err := o.run(context.Background(), rest, bytes.NewReader(in), &out)
		return out.Bytes(), err
	}

	_, err := run(random(9000, 1), "put", "k")
	require.NoError(t, err)
	_, err = run(random(10_001, 2), "put", "k")
	assert.ErrorContains(t, err, "longer than -size")
	got, err := run(nil, "-paths", "TCP", "get", "k")
	require.NoError(t, err)
	assert.Equal(t, random(9000, 1), got)
	_, err = run(nil, append(stranger, "get", "k")...)
	assert.ErrorIs(t, err, cm.ErrTLS)
	_, err = run(nil, "-ca", "", "get", "k")
	assert.ErrorContains(t, err, "TLS needs -cert, -key and -ca")
	_, err = run(nil, "get")
	assert.ErrorContains(t, err, "get KEY")
}
