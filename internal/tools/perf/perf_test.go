package perf

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve starts a server. When the test ends, it checks that the server has kept nothing.
func serve(t *testing.T, driver cm.Driver) (addr string) {
	p, err := endpoint.Open(driver, endpoint.Config{})
	require.NoError(t, err)
	ln, err := p.Listen("127.0.0.1:0")
	require.NoError(t, err)
	s := NewServer(p)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			ep, err := ln.GetRequest(t.Context())
			if err != nil {
				return
			}
			running.Go(func() { s.Serve(t.Context(), ep) })
		}
	})
	t.Cleanup(func() {
		running.Wait()
		assert.NoError(t, ln.Close())
		assert.Zero(t, p.Stats().Alive)
		assert.True(t, s.memory.TryAcquire(MaxMemory))
		_ = p.Close() // A client that was interrupted has gone without its echoes.
	})
	return ln.Addr().String()
}

// everyKind returns t with each operation, measure and kind of call.
func everyKind(t Test) (tests []Test) {
	for t.Op = Send; t.Op <= Conn; t.Op++ {
		for _, t.Stream = range []bool{false, true} {
			for _, t.Batched = range []bool{false, true} {
				if t.check() == nil {
					tests = append(tests, t)
				}
			}
		}
	}
	return tests
}

var small = Test{Size: 64, Connections: 1, InFlight: 32, Pieces: 8, Duration: 2 * time.Millisecond}

func TestEveryKindOfTestRuns(t *testing.T) {
	for name, driver := range map[string]cm.Driver{"iwarp": iwarp.Driver{}, "sim": sim.NewFabric(sim.Config{})} {
		t.Run(name, func(t *testing.T) {
			addr := serve(t, driver)
			for _, shape := range []Test{
				small,
				{Size: 1, Connections: 1, InFlight: 1, Pieces: 1, Duration: time.Millisecond},
				{Size: 70_001, Connections: 3, InFlight: 3, Pieces: 2, Duration: time.Millisecond},
			} {
				for _, test := range everyKind(shape) {
					r, err := Run(t.Context(), driver, addr, test)
					if errors.Is(err, ErrNoPools) {
						continue
					}
					require.NoError(t, err, "%+v", test)
					assert.GreaterOrEqual(t, r.Operations, int64(test.Connections), "%+v", test)
					assert.GreaterOrEqual(t, r.Elapsed, test.Duration, "%+v", test)
					assert.GreaterOrEqual(t, r.P99, r.P50, "%+v", test)
				}
			}
		})
	}
}

func TestAnEndedContextEndsEveryKindOfTest(t *testing.T) {
	addr := serve(t, iwarp.Driver{})
	endless := small
	endless.Connections, endless.Duration = 2, time.Hour
	for _, test := range everyKind(endless) {
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Millisecond)
		_, err := Run(ctx, iwarp.Driver{}, addr, test)
		cancel()
		if !errors.Is(err, ErrNoPools) {
			assert.ErrorIs(t, err, context.DeadlineExceeded, "%+v", test)
		}
	}
}

func TestServerDeclinesWhatItCannotAfford(t *testing.T) {
	addr := serve(t, iwarp.Driver{})
	huge := small
	huge.Size, huge.Connections = MaxSize, MaxConnections
	for _, test := range everyKind(huge) {
		_, err := Run(t.Context(), iwarp.Driver{}, addr, test)
		if !errors.Is(err, ErrNoPools) {
			assert.ErrorContains(t, err, "the server allows 4096")
		}
	}
}

func TestBadRequests(t *testing.T) {
	good := encodeRequest(small)
	assert.LessOrEqual(t, len(good), 56)
	_, err := decodeRequest(append(good, 0, 0, 0))
	require.NoError(t, err)
	for want, data := range map[string][]byte{
		"another version":   good[:len(good)-1],
		"unknown operation": encode(requestMark, request{Version: version, Op: 9}),
		"the size must be":  encode(requestMark, request{Version: version, Size: -1}),
		"pieces must be":    encode(requestMark, request{Version: version, Size: 1, Connections: 1, InFlight: 1}),
	} {
		_, err := decodeRequest(data)
		assert.ErrorContains(t, err, want)
	}
	_, ok := decode[offer](offerMark, good)
	assert.False(t, ok, "an echo of the request is no offer")
}

// garbling changes the last byte of all that it reads.
type garbling struct{ net.Conn }

func (g garbling) Read(b []byte) (int, error) {
	n, err := g.Conn.Read(b)
	b[len(b)-1]++
	return n, err
}

func TestWrongDataFailsATest(t *testing.T) {
	for _, stream := range []bool{false, true} {
		t.Run(fmt.Sprint("stream=", stream), func(t *testing.T) {
			test := small
			test.Stream = stream
			near, far := net.Pipe()
			var server sync.WaitGroup
			defer server.Wait()
			server.Go(func() { _ = ServeConn(test, garbling{far}) })
			_, err := RunConns(test, func() (net.Conn, error) { return near, nil })
			assert.ErrorIs(t, err, errCorrupt)
		})
	}
}

func TestReceiptShowsALostMessage(t *testing.T) {
	var r receipt
	last := []byte{lastMark, 7}
	assert.False(t, r.add([]byte{1, 7}, 0))
	assert.True(t, r.add(last, 0))
	r = parseReceipt(r.put(make([]byte, receiptSize)))
	assert.NoError(t, r.confirm(2, last))
	assert.ErrorContains(t, r.confirm(3, last), "in 2 messages")
}
