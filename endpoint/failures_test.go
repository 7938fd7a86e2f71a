package endpoint_test

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// On a device, the caller can free the endpoint between a transfer's failure and the event.
func TestSimABreakIsCountedWithoutItsEvent(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		s := newTallied(t, n)
		active, _ := s.connect(t)
		s.near.Drop(cm.EventEnded)
		require.ErrorIs(t, result(t, active.Read(make([]byte, 1), cm.Remote{Len: 1, Key: 1})), cm.ErrAccess)
		active.Free()
		assert.Equal(t, endpoint.Failures{Access: 1}, s.client.Stats().Failures)
	})
}

func TestSimAFloodOfOneCauseHidesNoOther(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		s := newTallied(t, n)
		active, _ := s.connect(t)
		active.Send(nil)
		synctest.Wait()
		require.NoError(t, s.l.Close())
		for range 100 {
			time.Sleep(time.Millisecond)
			s.dial(t.Context(), t)
		}
		recent := s.client.RecentFailures()
		require.Len(t, recent, 9)
		for i, f := range recent[:8] {
			assert.Equal(t, "refused", f.Cause)
			assert.Equal(t, time.Duration(i)*time.Millisecond, time.Since(f.Time))
		}
		assert.Equal(t, active.Stats().ID, recent[8].ID)
		assert.ErrorIs(t, recent[8].Err, cm.ErrNoReceive)
		assert.Equal(t, []net.Addr{active.LocalAddr(), active.RemoteAddr()}, []net.Addr{recent[8].Local, recent[8].Remote})
	})
}

func TestAClientThatIsNotIWARPIsCounted(t *testing.T) {
	impatient := iwarp.Driver{RequestTimeout: 200 * time.Millisecond}
	for name, c := range map[string]struct {
		driver cm.Driver
		says   string
		want   endpoint.Failures
	}{
		"HTTP":           {iwarp.Driver{}, "GET / HTTP/1.1\r\n\r\n", endpoint.Failures{Protocol: 1}},
		"HTTP to a link": {mux.Driver{Over: iwarp.Driver{}}, "GET / HTTP/1.1\r\n\r\n", endpoint.Failures{Protocol: 1}},
		"markers":        {iwarp.Driver{}, "MPA ID Req Frame\x80\x01\x00\x00", endpoint.Failures{Protocol: 1}},
		"silence":        {impatient, "", endpoint.Failures{TimedOut: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			n := &testnet.Net{Driver: c.driver, Host: "127.0.0.1"}
			p := n.Provider(t, defaults)
			conn, err := net.Dial("tcp", n.Listen(t, p).Addr().String())
			require.NoError(t, err)
			defer conn.Close()
			_, err = io.WriteString(conn, c.says)
			require.NoError(t, err)
			_, _ = io.Copy(io.Discard, conn) // until the server closes, perhaps with a reset
			require.Equal(t, c.want, p.Stats().Failures)
			assert.Equal(t, conn.LocalAddr().String(), p.RecentFailures()[0].Remote.String())
		})
	}
}

func TestAHealthCheckIsNoFailure(t *testing.T) {
	n := &testnet.Net{Driver: iwarp.Driver{}, Host: "127.0.0.1"}
	p := n.Provider(t, defaults)
	l := n.Listen(t, p)
	for _, reset := range []bool{true, false} {
		conn, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
		require.NoError(t, err)
		if reset {
			require.NoError(t, errors.Join(conn.SetLinger(0), conn.Close()))
			continue
		}
		require.NoError(t, conn.CloseWrite())
		_, _ = io.Copy(io.Discard, conn)
		require.NoError(t, conn.Close())
	}
	require.NoError(t, p.Close())
	assert.Zero(t, p.Stats().Failures)
}

func TestSimAClientWithoutMuxIsCounted(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		linked := &testnet.Net{Driver: mux.Driver{Over: n.Driver}, Host: n.Host}
		server := linked.Provider(t, defaults)
		_, connect := call(t, n.Provider(t, defaults), linked.Listen(t, server))
		require.Error(t, result(t, connect))
		require.Equal(t, endpoint.Failures{Protocol: 1}, server.Stats().Failures)
		assert.ErrorContains(t, server.RecentFailures()[0].Err, "does not use mux.Driver")
	})
}
