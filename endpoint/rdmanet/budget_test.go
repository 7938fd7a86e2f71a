package rdmanet

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func awaitBuffered(t *testing.T, p *endpoint.Provider, some bool) {
	t.Helper()
	require.Eventually(t, func() bool { return (p.Stats().BufferedBytes != 0) == some }, testnet.Patience, time.Millisecond)
}

func TestUnreadBytesGoBackToTheBudget(t *testing.T) {
	ends := map[string]func(t *testing.T, k link){
		"read": func(t *testing.T, k link) {
			_, err := io.ReadFull(k.accept(t), make([]byte, 1000))
			require.NoError(t, err)
		},
		"copied": func(t *testing.T, k link) {
			_, err := io.Copy(io.Discard, k.accept(t))
			require.NoError(t, err)
		},
		"closed":         func(t *testing.T, k link) { require.NoError(t, k.accept(t).Close()) },
		"never accepted": func(t *testing.T, k link) { require.Error(t, k.listener.Close()) },
	}
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newLink(t, &testnet.Net{Driver: iwarp.Driver{}, Host: "127.0.0.1", MayLose: true}, ListenConfig{})
			c, err := k.dial(t, nil)
			require.NoError(t, err)
			write(t, c, random(1000))
			require.NoError(t, c.Close())
			awaitBuffered(t, k.server, true)
			end(t, k)
			awaitBuffered(t, k.server, false)
		})
	}
}

func TestFailedDialGivesItsBytesBack(t *testing.T) {
	k := newLink(t, &testnet.Net{Driver: iwarp.Driver{}, Host: "127.0.0.1", MayLose: true}, ListenConfig{})
	unwelcome := errors.New("unwelcome")
	d := Dialer{Check: func([]byte) error {
		write(t, k.accept(t), random(1000))
		awaitBuffered(t, k.client, true)
		return unwelcome
	}}
	_, err := d.Dial(testnet.Context(t), k.client, k.addr())
	require.ErrorIs(t, err, unwelcome)
	awaitBuffered(t, k.client, false)
}

func TestStreamsBeyondTheBudgetWaitForTheirReaders(t *testing.T) {
	const budget, streams = 4 << 20, 80
	n := &testnet.Net{Driver: iwarp.Driver{}, Host: "127.0.0.1"}
	k := link{client: n.Provider(t, endpoint.Config{}), server: n.Provider(t, endpoint.Config{MaxBuffered: budget})}
	var err error
	k.listener, err = Listen(k.server, n.AnyPort())
	require.NoError(t, err)
	defer k.listener.Close()

	want := random(100 << 10)
	var accepted []net.Conn
	for range streams {
		a, b := k.connect(t)
		write(t, a, want)
		require.NoError(t, a.Close())
		accepted = append(accepted, b)
	}
	require.Eventually(t, func() bool { return k.server.Stats().PushingBack > streams/2 }, testnet.Patience, time.Millisecond)
	assert.Less(t, k.server.Stats().BufferedBytes, int64(budget))
	for i := range accepted {
		expectStream(t, accepted[streams-1-i], string(want), nil) // The first ones hold the budget meanwhile.
	}
	awaitBuffered(t, k.server, false)
}
