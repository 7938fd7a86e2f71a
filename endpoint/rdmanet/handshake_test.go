package rdmanet

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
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
}

func TestRefusalMatchesECONNREFUSED(t *testing.T) {
	each(t, func(t *testing.T, n *testnet.Net) {
		k := newLink(t, n, ListenConfig{})
		require.NoError(t, k.listener.Close())
		_, err := k.dial(t, nil)
		assert.ErrorIs(t, err, cm.ErrRefused)
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	})
}

func TestBadSettingsAreRefusedAtOnce(t *testing.T) {
	d, n := nicNet(t)
	k := newLink(t, n, ListenConfig{})
	_, err := (&Dialer{MaxWindow: 1000}).Dial(t.Context(), k.client, k.addr())
	assert.ErrorContains(t, err, "MaxWindow is 1000, want at least 65536")
	_, err = (&ListenConfig{MaxWindow: -1}).Listen(k.server, n.AnyPort())
	assert.ErrorContains(t, err, "MaxWindow is -1")

	d.depth = minDepth - 1
	shallow := n.Provider(t, endpoint.Config{})
	_, err = Dial(t.Context(), shallow, k.addr())
	assert.ErrorIs(t, err, cm.ErrLimit)
	_, err = Listen(shallow, n.AnyPort())
	assert.ErrorContains(t, err, "QueueDepth is 5, and rdmanet needs 6")
	assert.Zero(t, shallow.Stats().Alive)
}

// creditedServer has no streams on the connections that it accepts, as if it were on a device.
type creditedServer struct{ cm.Driver }

type creditedTransport struct{ cm.Transport }

type creditedSink struct{ cm.ListenSink }

func (d creditedServer) Open(options cm.Options) (cm.Transport, error) {
	t, err := d.Driver.Open(options)
	return creditedTransport{t}, err
}

func (t creditedTransport) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	return t.Transport.Listen(addr, creditedSink{sink})
}

func (s creditedSink) Request(id cm.ID, e cm.Event) cm.Sink {
	return s.ListenSink.Request(streamless{id}, e)
}

func TestListenerThatNeedsCreditsIsAskedAgain(t *testing.T) {
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		n.Driver = creditedServer{n.Driver}
		var checks atomic.Int32
		k := newLink(t, n, ListenConfig{Check: func(context.Context, net.Addr, []byte) ([]byte, bool) {
			return nil, checks.Add(1) == 1
		}})
		a, b := k.connect(t)
		assert.IsType(t, new(credited), a.protocol)
		write(t, b, []byte("the server speaks first"))
		require.NoError(t, b.Close())
		expectStream(t, a, "the server speaks first", nil)
	})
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
			{true, "wvnc\x02\x02\xff\xff", "does not speak rdmanet"},
			{true, "wvnc\x01", "it speaks rdmanet version 1, and this side version 2"},
			{false, "wvnc\x03", "version 3"},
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
		for _, data := range []string{"", "hello", "wvnc\x01\x01\x00\x00", "wvnc\x02\x01\xff\xff"} {
			_, err := k.client.Dial(testnet.Context(t), k.addr(), cm.Params{PrivateData: []byte(data)})
			assert.ErrorContains(t, err, "speaks only rdmanet version 2")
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
			ep.Connect(k.addr(), cm.Params{PrivateData: []byte("wvnc\x02\x01\x00\x01s")})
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
	transport, err := n.Driver.Open(cm.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, transport.Close(t.Context())) })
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

func TestOneBacklogBoundsClientsAtEveryStage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const backlog, timeout = 300, 10 * time.Second
		n := simNet(t)
		k := link{client: n.Provider(t, endpoint.Config{}), server: n.Provider(t, endpoint.Config{Backlog: backlog, ConnectTimeout: timeout})}
		var err error
		k.listener, err = Listen(k.server, n.AnyPort())
		require.NoError(t, err)
		expectRoom := func(clients int) {
			t.Helper()
			for range clients {
				_, err := k.dial(t, nil)
				require.NoError(t, err)
			}
			_, err := k.dial(t, nil)
			require.ErrorIs(t, err, syscall.ECONNREFUSED)
		}
		start := time.Now()
		halfOpen(t, n, k.addr(), backlog-2)
		expectRoom(2)
		accepted := k.accept(t)
		expectRoom(1)
		assert.Zero(t, time.Since(start), "half-open clients delay no other")
		assert.EqualValues(t, 2, k.server.Stats().BacklogDrops)

		time.Sleep(timeout)
		synctest.Wait()
		expectRoom(backlog - 2)
		require.NoError(t, errors.Join(accepted.Close(), k.listener.Close()))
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
	t.Parallel()
	testnet.EachAtOnce(t, func(t *testing.T, n *testnet.Net) {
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
