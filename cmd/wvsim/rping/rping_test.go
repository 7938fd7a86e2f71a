package rping

import (
	"context"
	"math"
	"net"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, driver cm.Driver) *endpoint.Provider {
	t.Helper()
	p, err := endpoint.Open(driver, endpoint.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

type outcome struct {
	rounds int
	err    error
}

func startServer(t *testing.T, driver cm.Driver, maxSize int) (addr string, result <-chan outcome) {
	p, addrs, done := open(t, driver), make(chan string, 1), make(chan outcome, 1)
	go func() {
		rounds, err := ServeOne(t.Context(), p, "127.0.0.1:0", maxSize, func(a net.Addr) { addrs <- a.String() })
		close(addrs)
		assert.Zero(t, p.Stats().Alive)
		done <- outcome{rounds, err}
	}()
	return <-addrs, done
}

func TestWireFormat(t *testing.T) {
	for round, want := range map[int]string{0: "rdma-ping-0: ABCDEF\x00", 55: "rdma-ping-55: xyzAB\x00", 58: "rdma-ping-58: ABCDE\x00", 7: "rdma\x00"} {
		got := make([]byte, len(want))
		fill(got, round)
		assert.Equal(t, want, string(got))
	}
	r := cm.Remote{Addr: 0x0102030405060708, Key: 0x090a0b0c, Len: 0x0d0e0f10}
	assert.Equal(t, message{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}, advertise(r))
	assert.Equal(t, r, advertise(r).remote())
}

func TestBothRoles(t *testing.T) {
	for name, driver := range map[string]cm.Driver{"sim": sim.NewFabric(sim.Config{}), "iwarp": iwarp.Driver{}} {
		t.Run(name, func(t *testing.T) {
			p := open(t, driver)
			for size, rounds := range map[int]int{1: 3, 64: 100, MaxSize: 5} {
				addr, served := startServer(t, driver, size)
				done, err := Ping(t.Context(), p, addr, rounds, size)
				assert.Equal(t, outcome{rounds: rounds}, outcome{done, err})
				assert.Equal(t, outcome{rounds: rounds}, <-served)
				assert.Zero(t, p.Stats().Alive)
			}
		})
	}
}

func TestSizeIsBounded(t *testing.T) {
	p := open(t, sim.NewFabric(sim.Config{}))
	for _, size := range []int{-1, 0, MaxSize + 1} {
		_, err := Ping(t.Context(), p, "127.0.0.1:1", 1, size)
		assert.ErrorIs(t, err, cm.ErrLimit)
	}
}

func TestServerRefusesABadClient(t *testing.T) {
	type client struct {
		*messenger
		source cm.Remote // the right data for round 0
	}
	ctx := context.Background()
	offer := func(c client, r cm.Remote) {
		if c.send(ctx, advertise(r)) == nil {
			_, _ = c.receive(ctx)
		}
	}
	for name, c := range map[string]struct {
		act  func(client)
		want error
	}{
		"silent":        {func(client) {}, context.DeadlineExceeded},
		"short message": {func(c client) { c.ep.Send(make([]byte, 15)) }, cm.ErrProtocol},
		"long message":  {func(c client) { c.ep.Send(make([]byte, 17)) }, cm.ErrTooLong},
		"no bytes":      {func(c client) { offer(c, cm.Remote{}) }, cm.ErrLimit},
		"huge size":     {func(c client) { offer(c, cm.Remote{Len: math.MaxUint32}) }, cm.ErrLimit},
		"wrong key":     {func(c client) { offer(c, cm.Remote{Len: 64}) }, cm.ErrAccess},
		"wrong data":    {func(c client) { offer(c, c.source.Slice(1, 64)) }, ErrData},
		"small sink":    {func(c client) { offer(c, c.source); offer(c, c.source.Slice(0, 63)) }, cm.ErrAccess},
		"half a round":  {func(c client) { offer(c, c.source); c.ep.Free() }, cm.ErrDisconnected},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fabric := sim.NewFabric(sim.Config{})
				addr, served := startServer(t, fabric, 64)
				p := open(t, fabric)
				source, err := p.Alloc(64, cm.RemoteRead|cm.RemoteWrite)
				require.NoError(t, err)
				fill(source.Bytes(), 0)
				ep, err := p.Dial(ctx, addr, cm.Params{})
				require.NoError(t, err)
				c.act(client{newMessenger(ep), source.Remote()})
				got := <-served
				assert.ErrorIs(t, got.err, c.want)
				assert.Zero(t, got.rounds)
			})
		})
	}
}

// Each server does two rounds properly, and then goes wrong.
func TestClientRefusesABadServer(t *testing.T) {
	ctx := context.Background()
	for name, c := range map[string]struct {
		act  func(*server)
		want error
	}{
		"silent":  {func(*server) {}, context.DeadlineExceeded},
		"leaving": {func(s *server) { s.ep.Free() }, cm.ErrDisconnected},
		"writing all but the last byte": {func(s *server) {
			fill(s.want, 2)
			_, _ = s.receive(ctx)
			_ = s.send(ctx, message{})
			sink, _ := s.receive(ctx)
			s.ep.Write(s.want[:63], sink.remote())
			_ = s.send(ctx, message{})
		}, ErrData},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fabric := sim.NewFabric(sim.Config{})
				ln, err := open(t, fabric).Listen("server:1")
				require.NoError(t, err)
				p, result := open(t, fabric), make(chan outcome, 1)
				go func() {
					done, err := Ping(ctx, p, "server:1", 5, 64)
					result <- outcome{done, err}
				}()
				ep, err := ln.GetRequest(ctx)
				require.NoError(t, err)
				s := &server{messenger: newMessenger(ep), got: make([]byte, 64), want: make([]byte, 64)}
				require.NoError(t, ep.Accept(cm.Params{}).Wait(ctx))
				require.NoError(t, s.round(ctx, 0))
				require.NoError(t, s.round(ctx, 1))
				c.act(s)
				got := <-result
				assert.ErrorIs(t, got.err, c.want)
				assert.Equal(t, 2, got.rounds)
			})
		})
	}
}
