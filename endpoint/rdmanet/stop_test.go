package rdmanet

import (
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/tests/testnet"
)

// leaveMessages has that many clients dial, write and close before any is accepted.
func (k link) leaveMessages(t *testing.T, clients int) {
	for range clients {
		c, err := k.dial(t, nil)
		require.NoError(t, err)
		_, err = c.Write([]byte("message"))
		require.NoError(t, errors.Join(err, c.Close()))
	}
	require.NoError(t, k.client.Shutdown(testnet.Context(t)))
}

func TestGracefulStopServesEveryStreamThatWasDialled(t *testing.T) {
	each(t, func(t *testing.T, n *testnet.Net) {
		for _, stop := range []func(link) error{
			func(k link) error { return k.server.Shutdown(testnet.Context(t)) },
			func(k link) error { return k.listener.Close() },
		} {
			const clients = 5
			k := newLink(t, n, ListenConfig{})
			k.leaveMessages(t, clients)
			var stopping sync.WaitGroup
			stopping.Go(func() { assert.NoError(t, stop(k)) })
			require.Eventually(t, func() bool { return k.server.Stats().Listeners == 0 }, testnet.Patience, time.Millisecond)
			for range clients {
				c := k.accept(t)
				got, err := io.ReadAll(c)
				require.NoError(t, errors.Join(err, c.Close()))
				require.Equal(t, "message", string(got))
			}
			_, err := k.listener.Accept()
			require.ErrorIs(t, err, net.ErrClosed)
			stopping.Wait()
			assert.Zero(t, k.server.Stats().Unreceived)
		}
	})
}

func TestStreamThatNobodyAcceptsIsCounted(t *testing.T) {
	testnet.EachAtOnce(t, func(t *testing.T, n *testnet.Net) {
		for _, stop := range []func(link) error{
			func(k link) error { return k.server.Close() },
			func(k link) error {
				assert.ErrorIs(t, k.listener.Close(), cm.ErrUnreceived)
				return k.listener.Close()
			},
		} {
			k := newLink(t, n, ListenConfig{})
			k.leaveMessages(t, 1)
			require.Eventually(t, func() bool { return k.server.Stats().Traffic.Recvs.Bytes > 0 }, testnet.Patience, time.Millisecond)
			require.NoError(t, stop(k))
			assert.Positive(t, k.server.Stats().Unreceived)
			require.Len(t, k.server.RecentFailures(), 1)
			assert.ErrorContains(t, k.server.RecentFailures()[0].Err, "before its application had taken")
		}
	})
}

func TestClientOfAStreamThatIsDroppedIsTold(t *testing.T) {
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		t.Parallel()
		n.MayLose = true
		k := newLink(t, n, ListenConfig{})
		c, err := k.dial(t, nil)
		require.NoError(t, err)
		_, err = c.Write([]byte("message"))
		require.NoError(t, err)
		require.ErrorIs(t, k.listener.Close(), cm.ErrUnreceived)
		_, err = c.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.ErrorIs(t, errors.Join(c.Close(), k.client.Close()), cm.ErrUndelivered)
	})
}

func TestCloseWaitsWhileAcceptMakesProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients = 10
		k := newLink(t, simNet(t), ListenConfig{})
		k.leaveMessages(t, clients)
		var closing sync.WaitGroup
		defer closing.Wait()
		closing.Go(func() { assert.NoError(t, k.listener.Close()) })
		for range clients {
			time.Sleep(acceptGrace * 2 / 3)
			require.NoError(t, k.accept(t).Close())
		}
	})
}
