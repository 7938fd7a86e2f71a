package endpoint_test

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

const readWrite = cm.RemoteRead | cm.RemoteWrite

// Regions share registrations, but a wider one whose key the peer lacks lends it no byte or right.
func TestSimRegionOpensOnlyItself(t *testing.T) {
	const size = 64
	onSimPair(t, func(t *testing.T, c testnet.Pair) {
		memory := make([]byte, 3*size)
		register(t, c.Server, memory, readWrite)
		middle := func(access cm.Access) *endpoint.Region { return register(t, c.Server, memory[size:2*size], access) }
		before, past, closed := middle(readWrite).Remote(), middle(readWrite).Remote(), middle(readWrite)
		before.Addr--
		past.Addr++
		require.NoError(t, closed.Close())

		for name, remote := range map[string]cm.Remote{
			"before the start": before,
			"past the end":     past,
			"closed":           closed.Remote(),
			"missing right":    middle(cm.RemoteWrite).Remote(),
		} {
			active, _ := testnet.Connect(t, c.Client, c.Listener)
			err := result(t, active.Read(make([]byte, size), remote))
			require.ErrorIs(t, err, cm.ErrDisconnected, name)
			require.ErrorIs(t, err, cm.ErrAccess, name)
			require.ErrorIs(t, result(t, active.NotifyDisconnect()), cm.ErrAccess, name)
		}
	})
}

func TestSimTransferLongerThanItsRemoteIsRefused(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		open, local := register(t, c.Server, make([]byte, 8), readWrite), register(t, c.Server, make([]byte, 9), cm.Local)
		assert.Zero(t, local.Remote())
		for _, remote := range []cm.Remote{open.Remote(), open.Remote().Slice(0, 9), local.Remote()} {
			require.ErrorIs(t, c.Active.Write(pattern(9, 1), remote).Err(), cm.ErrAccess)
			require.ErrorIs(t, c.Active.Read(make([]byte, 9), remote).Err(), cm.ErrAccess)
		}
		tell(t, c.Active, c.Passive)
		same(t, make([]byte, 8), open.Bytes())
	})
}

func TestSimRegionCloseStopsAWritingPeer(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		data := pattern(128<<10, 1)
		r := register(t, c.Server, make([]byte, len(data)), cm.RemoteWrite)
		end := c.Active.NotifyDisconnect()
		succeed(t, c.Active.Write(data, r.Remote()))
		together(func() {
			for range 16 {
				c.Active.Write(data, r.Remote())
			}
		}, func() {
			assert.NoError(t, r.Close())
			clear(r.Bytes())
		})
		c.Active.Write(data, r.Remote())
		faulted(t, c.Client, result(t, end), cm.ErrAccess)
		_ = result(t, c.Passive.NotifyDisconnect())
		same(t, make([]byte, len(data)), r.Bytes())
	})
}

func TestNetOwnTransferOutlivesItsRegion(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		c := n.Pair(t)
		data := pattern(100_000, 1)
		r := register(t, c.Server, make([]byte, len(data)), readWrite)
		in := c.Passive.Recv(r.Bytes())
		require.NoError(t, r.Close())
		succeed(t, c.Active.Send(data), in)
		same(t, data, r.Bytes())
		assert.Zero(t, c.Server.Stats().RegisteredBytes)
	})
}

func TestNetRegionOutlivesItsProvider(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, defaults)
		leaked, err := p.Alloc(4096, readWrite)
		require.NoError(t, err)
		same(t, make([]byte, 4096), leaked.Bytes())
		racing := register(t, p, make([]byte, 100), readWrite)
		assert.Equal(t, endpoint.Alive{Regions: 2, RegisteredBytes: 4196}, p.Stats().Alive)

		together(func() { assert.NoError(t, racing.Close()) }, func() { assert.NoError(t, p.Close()) })
		assert.Zero(t, p.Stats().Alive)
		copy(leaked.Bytes(), "still memory")
		require.NoError(t, leaked.Close())
		require.NoError(t, leaked.Close())
		assert.Equal(t, "still memory", string(leaked.Bytes()[:12]))
	})
}

func TestSimRegistrationLimitsAndBadInput(t *testing.T) {
	testnet.EachSim(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, endpoint.Config{MaxRegistered: 1000})
		refusal := func(r *endpoint.Region, err error) error {
			assert.Nil(t, r)
			return err
		}
		require.ErrorContains(t, refusal(p.Register(nil, cm.Local)), "empty")
		require.ErrorContains(t, refusal(p.Alloc(0, cm.Local)), "empty")
		require.ErrorContains(t, refusal(p.Alloc(-1, cm.Local)), "negative")
		require.ErrorContains(t, refusal(p.Alloc(1, 8)), "unknown access")
		require.ErrorIs(t, refusal(p.Alloc(math.MaxInt, cm.Local)), cm.ErrLimit)
		assert.Zero(t, p.Stats().Alive)

		whole := register(t, p, make([]byte, 1000), cm.Local)
		require.ErrorIs(t, refusal(p.Register(make([]byte, 1), cm.Local)), cm.ErrLimit)
		require.ErrorContains(t, refusal(p.Alloc(1, cm.Local)), "MaxRegistered")
		part := register(t, p, whole.Bytes()[10:20], cm.RemoteRead)
		assert.EqualValues(t, 10, part.Remote().Len)
		assert.Equal(t, endpoint.Alive{Regions: 2, RegisteredBytes: 1000}, p.Stats().Alive)

		require.NoError(t, errors.Join(whole.Close(), part.Close()))
		assert.Zero(t, p.Stats().Alive)
		register(t, p, make([]byte, 1000), cm.Local)
	})
}
