package main

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) { testnet.Main(m) }

func Example() {
	main()
	// Output: hello, world
}

func TestThePageShowsThisCode(t *testing.T) {
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	var code strings.Builder
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		code.Write(text)
	}
	page, err := os.ReadFile("../../docs/service.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(page, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		assert.True(t, strings.Contains(code.String(), string(block[1])), "no file has this:\n%s", block[1])
	}
}

var network = &testnet.Net{Driver: auto.Driver{}, Host: "127.0.0.1"}

// service is a server that runs serve, and a client for it.
type service struct {
	server, client *endpoint.Provider
	addr           string
	room           *endpoint.Region
	stop           func()
	served         chan error
	warnings       strings.Builder // the server's
}

func start(t *testing.T, handle func(*endpoint.Endpoint) error) *service {
	s := &service{client: network.Provider(t, endpoint.Config{}), served: make(chan error, 1)}
	log := slog.NewTextHandler(&s.warnings, &slog.HandlerOptions{Level: slog.LevelWarn})
	s.server = network.Provider(t, endpoint.Config{Logger: slog.New(log)})
	ln := network.Listen(t, s.server)
	var err error
	s.room, err = s.client.Alloc(100, cm.Local)
	require.NoError(t, err)
	stopping, stop := context.WithCancel(t.Context())
	s.addr, s.stop = ln.Addr().String(), stop
	go func() { s.served <- serve(stopping, s.server, ln, handle) }()
	return s
}

func startWork(t *testing.T, work func(context.Context, string) ([]byte, error)) *service {
	return start(t, func(ep *endpoint.Endpoint) error { return answer(ep, work) })
}

// drain checks that the server stops with nothing to report.
func (s *service) drain(t *testing.T) {
	s.stop()
	assert.NoError(t, <-s.served)
	assert.Zero(t, s.server.Stats().Undelivered)
	assert.Empty(t, s.warnings.String())
}

func TestACallerWhoGivesUpStopsTheWorkAndKeepsItsMemory(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	s := startWork(t, func(ctx context.Context, _ string) ([]byte, error) {
		giveUp()
		<-ctx.Done()
		assert.ErrorIs(t, ctx.Err(), context.Canceled)
		return []byte("late"), nil
	})
	_, err := call(ctx, s.client, s.addr, "", s.room)
	assert.ErrorIs(t, err, context.Canceled)
	s.drain(t)
	assert.Equal(t, make([]byte, 100), s.room.Bytes())
}

func TestDrainingFinishesTheCallsAndRefusesNewOnes(t *testing.T) {
	ctx, working, finish := testnet.Context(t), make(chan struct{}), make(chan struct{})
	s := startWork(t, func(ctx context.Context, name string) ([]byte, error) {
		close(working)
		<-finish
		return greet(ctx, name)
	})
	var first sync.WaitGroup
	first.Go(func() {
		result, err := call(ctx, s.client, s.addr, "first", s.room)
		assert.NoError(t, err)
		assert.Equal(t, "hello, first", string(result))
	})
	<-working
	s.stop()
	require.Eventually(t, func() bool { return s.server.Stats().Listeners == 0 }, testnet.Patience, time.Millisecond)

	tries := 0
	retrying, giveUp := context.WithCancel(ctx)
	defer giveUp()
	err := retry(retrying, func() error {
		tries++
		if tries == 3 {
			giveUp()
		}
		_, err := call(ctx, s.client, s.addr, "second", s.room)
		return err
	})
	assert.ErrorIs(t, err, cm.ErrRefused)
	assert.ErrorIs(t, err, context.Canceled)
	close(finish)
	first.Wait()
	s.drain(t)
}

func TestBadCalls(t *testing.T) {
	s := startWork(t, greet)
	_, err := call(testnet.Context(t), s.client, s.addr, strings.Repeat("x", 100), s.room)
	assert.ErrorContains(t, err, "more than the room")
	_, err = s.client.Dial(testnet.Context(t), s.addr, cm.Params{})
	assert.ErrorContains(t, err, "no grant")
	s.drain(t)
}
