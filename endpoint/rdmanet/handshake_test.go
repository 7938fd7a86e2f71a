package rdmanet

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/testnet"
)

func TestPrivateDataKeepsItsLength(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		k := newLink(t, n, ListenConfig{Check: func(_ context.Context, client net.Addr, data []byte) ([]byte, bool) {
			assert.NotNil(t, client)
			return append(data, 0), len(data) != 2
		}})
		most := k.client.Limits().ConnectData - helloSize
		require.GreaterOrEqual(t, most, 48)
		for _, data := range []string{"", "a\x00\x00", string(random(48))} {
			c, err := k.dial(t, []byte(data))
			require.NoError(t, err)
			assert.Equal(t, data+"\x00", string(c.(*Conn).PrivateData()))
			assert.Equal(t, data, string(k.accept(t).PrivateData()))
		}

		_, err := k.dial(t, []byte("no"))
		var reject *cm.RejectError
		require.ErrorAs(t, err, &reject)
		assert.Equal(t, "no\x00", string(reject.Data))

		_, err = k.dial(t, make([]byte, most+1))
		assert.ErrorIs(t, err, cm.ErrLimit)
	})
}

func TestDialerCheck(t *testing.T) {
	k := newLink(t, simNet(t), ListenConfig{Check: func(context.Context, net.Addr, []byte) ([]byte, bool) {
		return []byte("v1"), true
	}})
	tooOld := errors.New("too old")
	d := Dialer{Check: func(reply []byte) error {
		assert.Equal(t, "v1", string(reply))
		return tooOld
	}}
	c, err := d.Dial(t.Context(), k.client, k.addr())
	assert.True(t, c == nil, "not even a nil *Conn")
	assert.ErrorIs(t, err, tooOld)
	assert.Zero(t, k.client.Stats().Alive)
}

func TestRefusalsGiveTheReason(t *testing.T) {
	n := simNet(t)
	k := newLink(t, n, ListenConfig{Check: func(_ context.Context, _ net.Addr, data []byte) ([]byte, bool) {
		return make([]byte, 1000), len(data) == 0
	}})
	for _, data := range []string{"", "reject"} {
		_, err := k.dial(t, []byte(data))
		assert.NotErrorIs(t, err, cm.ErrRefused, "the check has seen the request")
		assert.ErrorContains(t, err, "private data is 1000 bytes")
	}

	small := n.Provider(t, endpoint.Config{MaxRegistered: 1000})
	l, err := Listen(small, n.AnyPort())
	require.NoError(t, err)
	_, err = Dial(t.Context(), k.client, l.Addr().String())
	assert.ErrorIs(t, err, cm.ErrRefused)
	assert.ErrorContains(t, err, "cannot register more memory")
	_, err = Dial(t.Context(), small, k.addr())
	assert.ErrorIs(t, err, cm.ErrLimit)
	require.NoError(t, l.Close())
	assert.Zero(t, small.Stats().Alive)
}

func TestForeignServer(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		client := n.Provider(t, endpoint.Config{})
		l := n.Listen(t, n.Provider(t, endpoint.Config{}))
		for _, c := range []struct {
			accept       bool
			data, reason string
		}{
			{true, "", "does not speak rdmanet"},
			{true, emptyRequest, "does not speak rdmanet"},
			{true, "wvnc\x01\x02\xff\xff", "does not speak rdmanet"},
			{true, "wvnc\x02", "version 2"},
			{false, "wvnc\x02", "version 2"},
			{false, "go\naway", `does not speak rdmanet: rejected by the peer: "go\naway"`},
			{false, "", "closing or does not speak rdmanet"},
		} {
			dialed := make(chan error, 1)
			go func() {
				_, err := Dial(testnet.Context(t), client, l.Addr().String())
				dialed <- err
			}()
			ep, err := l.GetRequest(testnet.Context(t))
			require.NoError(t, err)
			if c.accept {
				ep.Accept(cm.Params{PrivateData: []byte(c.data)})
			} else {
				require.NoError(t, ep.Reject([]byte(c.data)))
			}
			err = <-dialed
			assert.ErrorContains(t, err, c.reason)
			assert.Equal(t, c.accept || c.data != "", errors.Is(err, ErrIncompatible), "%v", err)
			assert.Zero(t, client.Stats().Alive)
			ep.Free()
		}
	})
}

func TestForeignClient(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		k := newLink(t, n, ListenConfig{})
		for _, data := range []string{"", "hello", "wvnc\x02\x01\x00\x00", "wvnc\x01\x01\xff\xff"} {
			_, err := k.client.Dial(testnet.Context(t), k.addr(), cm.Params{PrivateData: []byte(data)})
			assert.ErrorContains(t, err, "speaks only rdmanet version 1")
		}
		k.connect(t)
	})
}

func TestSlowCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started, finish := make(chan context.Context, 1), make(chan struct{})
		defer close(finish)
		k := newLink(t, simNet(t), ListenConfig{Check: func(ctx context.Context, _ net.Addr, data []byte) ([]byte, bool) {
			if len(data) > 0 {
				started <- ctx
				<-finish
			}
			return nil, true
		}})
		slow := func() (*endpoint.Endpoint, context.Context) {
			ep, err := k.client.NewEndpoint()
			require.NoError(t, err)
			ep.Connect(k.addr(), cm.Params{PrivateData: []byte("wvnc\x01\x01\x00\x01s")})
			return ep, <-started
		}
		start := time.Now()
		quitter, first := slow()
		_, second := slow()
		k.connect(t)

		quitter.Free()
		<-first.Done()
		assert.NoError(t, second.Err())
		require.NoError(t, k.listener.Close())
		assert.Error(t, second.Err())
		assert.Equal(t, 1, k.server.Stats().Endpoints)
		assert.Zero(t, time.Since(start))
	})
}

type deaf struct{}

func (deaf) Event(cm.Event) {}

// halfOpen starts count handshakes that are never finished.
func halfOpen(t *testing.T, n *testnet.Net, addr string, count int) {
	transport, err := n.Driver.Open()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, transport.Close()) })
	for range count {
		id, err := transport.NewID(deaf{})
		require.NoError(t, err)
		t.Cleanup(id.Destroy)
		_, err = id.Resolve(addr)
		require.NoError(t, err)
		require.NoError(t, id.Connect(cm.Params{PrivateData: []byte(emptyRequest)}))
	}
	synctest.Wait()
}

func TestHalfOpenClients(t *testing.T) {
	for count, delay := range map[int]time.Duration{maxBuffered - 1: 0, maxBuffered + 10: halfOpenGrace} {
		synctest.Test(t, func(t *testing.T) {
			n := simNet(t)
			k := newLink(t, n, ListenConfig{})
			halfOpen(t, n, k.addr(), count)
			assert.Equal(t, min(count, maxBuffered), k.server.Stats().Regions)
			start := time.Now()
			k.connect(t)
			assert.Equal(t, delay, time.Since(start))
		})
	}
}

func TestFullListenerRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := simNet(t)
		k := newLink(t, n, ListenConfig{})
		halfOpen(t, n, k.addr(), maxRequests)
		_, err := k.dial(t, nil)
		assert.ErrorIs(t, err, cm.ErrRefused)
		assert.ErrorContains(t, err, "full")
		require.NoError(t, k.listener.Close())
		assert.Zero(t, k.server.Stats().Alive)
	})
}

func TestClientThatClosedBeforeAccept(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		k := newLink(t, n, ListenConfig{})
		c, err := k.dial(t, nil)
		require.NoError(t, err)
		write(t, c, []byte("postcard"))
		require.NoError(t, c.Close())
		require.NoError(t, k.client.Close())
		expectStream(t, k.accept(t), "postcard", nil)
	})
}

func TestListenerClose(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		k, a, b := pipe(t, n)
		waiting, err := k.dial(t, nil)
		require.NoError(t, err)
		require.NoError(t, k.listener.Close())
		assert.Equal(t, 1, k.server.Stats().Endpoints)
		_, err = k.listener.Accept()
		assert.ErrorIs(t, err, net.ErrClosed)
		expectStream(t, waiting, "", io.ErrUnexpectedEOF)

		write(t, a, []byte("still here"))
		require.NoError(t, a.Close())
		expectStream(t, b, "still here", nil)
	})
}

func TestShutdownEndsConnectionsThatNobodyAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newLink(t, simNet(t), ListenConfig{})
		_, err := k.dial(t, nil)
		require.NoError(t, err)
		assert.NoError(t, k.server.Shutdown(testnet.Context(t)))
	})
}

func TestDialContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := simNet(t)
		p := n.Provider(t, endpoint.Config{})
		silent := n.Listen(t, n.Provider(t, endpoint.Config{}))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := Dial(ctx, p, silent.Addr().String())
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "dial sim "+silent.Addr().String())
		assert.Zero(t, p.Stats().Alive)
	})
}
