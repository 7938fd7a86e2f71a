package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func readAddr(t testing.TB, r *bufio.Reader) string {
	line, err := r.ReadString('\n')
	require.NoError(t, err)
	addr, ok := strings.CutPrefix(strings.TrimSpace(line), "listening on ")
	require.True(t, ok, line)
	return addr
}

func TestCommand(t *testing.T) {
	o := options{addr: "localhost:0", slots: 2, slotSize: 10_000, timeout: testnet.Patience}
	ctx, stop := context.WithCancel(t.Context())
	r, w := io.Pipe()
	served := make(chan error)
	go func(o options) {
		err := o.run(ctx, []string{"serve"}, nil, w)
		w.CloseWithError(err)
		served <- err
	}(o)
	o.addr = readAddr(t, bufio.NewReader(r))
	run := func(in []byte, args ...string) ([]byte, error) {
		var out bytes.Buffer
		err := o.run(ctx, args, bytes.NewReader(in), &out)
		return out.Bytes(), err
	}

	_, err := run(random(9000, 1), "put", "k")
	require.NoError(t, err)
	_, err = run(random(10_001, 2), "put", "k")
	assert.ErrorContains(t, err, "longer than -size")
	got, err := run(nil, "get", "k")
	require.NoError(t, err)
	assert.Equal(t, random(9000, 1), got)
	_, err = run(nil, "get")
	assert.ErrorContains(t, err, "get KEY")
	stop()
	assert.NoError(t, <-served)
}
