//go:build rdma && guest

package rdmacm_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// lossy returns a provider whose Close may report a loss.
func lossy(t *testing.T, d cm.Driver) *endpoint.Provider {
	p, err := endpoint.Open(d, endpoint.Config{ConnectTimeout: testnet.Patience})
	require.NoError(t, err)
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			assert.ErrorIs(t, err, cm.ErrUndelivered)
		}
	})
	return p
}

func lossyPair(t *testing.T, n *testnet.Net) testnet.Pair {
	c := testnet.Pair{Client: lossy(t, n.Driver), Server: lossy(t, n.Driver)}
	c.Listener = n.Listen(t, c.Server)
	c.Active, c.Passive = testnet.Connect(t, c.Client, c.Listener)
	return c
}

func endOf(t *testing.T, ep *endpoint.Endpoint) error {
	ctx := testnet.Context(t)
	err := ep.NotifyDisconnect().Wait(ctx)
	require.NoError(t, ctx.Err(), "the connection has not ended")
	return err
}

func TestBothSidesLearnOfARefusal(t *testing.T) {
	asItIs, wrongKey, pastTheEnd := func(*cm.Remote) {}, func(r *cm.Remote) { r.Key ^= 0x5500 }, func(r *cm.Remote) { r.Addr++ }
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		for _, c := range []struct {
			name     string
			kind     cm.OpKind
			receives int
			spoil    func(*cm.Remote)
			cause    error
			siwSays  bool // to the side that refuses
		}{
			{"write with a wrong key", cm.OpWrite, 0, wrongKey, cm.ErrAccess, false},
			{"write past the end", cm.OpWrite, 0, pastTheEnd, cm.ErrAccess, true},
			{"write with a receive posted", cm.OpWrite, 1, pastTheEnd, cm.ErrAccess, true},
			{"read without the right", cm.OpRead, 0, asItIs, cm.ErrAccess, false},
			{"too long", cm.OpSend, 1, asItIs, cm.ErrTooLong, true},
			{"no receive", cm.OpSend, 0, asItIs, cm.ErrNoReceive, false},
		} {
			t.Run(c.name, func(t *testing.T) {
				p := lossyPair(t, n)
				if errors.Is(c.cause, cm.ErrNoReceive) && p.Client.Limits().SendAwaitsReceive {
					t.Skip("the message waits")
				}
				assert.True(t, p.Client.Limits().HidesCrashes)
				region, err := p.Server.Alloc(64, cm.RemoteWrite)
				require.NoError(t, err)
				remote := region.Remote()
				c.spoil(&remote)
				for range c.receives {
					p.Passive.Recv(make([]byte, 4))
				}
				b := make([]byte, 64)
				switch c.kind {
				case cm.OpWrite:
					p.Active.Write(b, remote)
				case cm.OpRead:
					p.Active.Read(b, remote)
				default:
					p.Active.Send(b)
				}
				refused, refusing := endOf(t, p.Active), endOf(t, p.Passive)
				if p.Client.Limits().HidesFaults {
					require.Error(t, refused)
					require.Error(t, refusing)
					assert.Equal(t, c.siwSays, errors.Is(refusing, c.cause), "%v", refusing)
					return
				}
				require.ErrorIs(t, refused, c.cause)
				require.ErrorIs(t, refusing, c.cause)
			})
		}
	})
}

func TestRoCEMessageWaitsForALateReceive(t *testing.T) {
	c := rxe(t).Pair(t)
	rnrNAKs := func() string {
		count, err := os.ReadFile("/sys/class/infiniband/rxe0/ports/1/hw_counters/send_rnr_err")
		require.NoError(t, err)
		return string(count)
	}
	before := rnrNAKs()
	send := c.Active.Send([]byte("early"))
	require.Eventually(t, func() bool { return rnrNAKs() != before }, testnet.Patience, time.Millisecond)
	require.NoError(t, irp.WaitAll(testnet.Context(t), c.Passive.Recv(make([]byte, 8)), send))
}

// siw cannot make a message wait, so there the burst may also fail, but not quietly.
func TestBurstOfThreeTimesTheDepth(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := lossyPair(t, n)
		count := 3 * c.Client.Limits().QueueDepth
		got := make([]byte, 8*count)
		var reqs []*irp.Request
		for i := range count {
			reqs = append(reqs, c.Passive.Recv(got[8*i:][:8]))
		}
		var want []byte
		for i := range uint64(count) {
			want = binary.BigEndian.AppendUint64(want, i)
			reqs = append(reqs, c.Active.Send(want[8*i:]))
		}
		err := irp.WaitAll(testnet.Context(t), reqs...)
		if err != nil && c.Client.Limits().CompletesEarly {
			t.Log(err)
			require.ErrorIs(t, endOf(t, c.Passive), cm.ErrNoReceive)
			require.Error(t, endOf(t, c.Active))
			return
		}
		require.NoError(t, err)
		assert.Equal(t, want, got)
	})
}

// A plain socket stands in for a server that dies with the request in its hands.
func TestSiwRequestThatWasReadIsNotRefused(t *testing.T) {
	for name, reply := range map[string]string{
		"no answer":          "",
		"reply with markers": "MPA ID Rep Frame\x90\x02\x00\x04\x00\x10\x00\x10",
	} {
		t.Run(name, func(t *testing.T) {
			n := siw(t)
			l, err := net.Listen("tcp", n.AnyPort())
			require.NoError(t, err)
			var serving sync.WaitGroup
			defer serving.Wait()
			defer l.Close()
			serving.Go(func() {
				conn, err := l.Accept()
				if assert.NoError(t, err) {
					defer conn.Close()
					_, err = io.ReadFull(conn, make([]byte, 24))
					assert.NoError(t, err)
					_, err = fmt.Fprint(conn, reply)
					assert.NoError(t, err)
				}
			})
			_, err = n.Provider(t, defaults).Dial(testnet.Context(t), l.Addr().String(), cm.Params{})
			require.Error(t, err)
			require.NotErrorIs(t, err, cm.ErrRefused)
		})
	}
}
