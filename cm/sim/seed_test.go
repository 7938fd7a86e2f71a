package sim_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// scene is a connection whose server has one byte of memory, which is 0.
type scene struct {
	testnet.Pair
	server *sim.Device
	memory []byte
	remote cm.Remote
}

// Each is code with a mistake that only some transports show, and reports whether it showed.
var mistakes = map[string]func(*testing.T, scene) bool{
	"a Write succeeds before it is placed": func(t *testing.T, s scene) bool {
		require.NoError(t, s.Active.Write([]byte{1}, s.remote).Wait(t.Context()))
		return s.memory[0] == 0
	},
	"a Write overtakes a Read": func(t *testing.T, s scene) bool {
		old := []byte{9}
		require.NoError(t, irp.WaitAll(t.Context(), s.Active.Read(old, s.remote), s.Active.Write([]byte{1}, s.remote)))
		return old[0] == 1
	},
	"a refused Write first succeeds": func(t *testing.T, s scene) bool {
		err := s.Active.Write([]byte{1}, cm.Remote{Len: 1}).Wait(t.Context())
		require.ErrorIs(t, s.Active.NotifyDisconnect().Wait(t.Context()), cm.ErrAccess)
		return err == nil
	},
	"a crash looks orderly": func(t *testing.T, s scene) bool {
		s.server.Kill()
		return s.Active.NotifyDisconnect().Wait(t.Context()) == nil
	},
}

func play(t *testing.T, seed uint64, mistake func(*testing.T, scene) bool) (showed bool) {
	synctest.Test(t, func(t *testing.T) {
		fabric := testnet.Fabric(t, sim.Config{Seed: seed})
		s := scene{server: fabric.NewDevice(), memory: []byte{0}}
		n := &testnet.Net{Driver: s.server, Host: "server"}
		s.Client, s.Server = (&testnet.Net{Driver: fabric}).Provider(t, defaults), n.Provider(t, defaults)
		s.Active, s.Passive = testnet.Connect(t, s.Client, n.Listen(t, s.Server))
		region, err := s.Server.Register(s.memory, cm.RemoteRead|cm.RemoteWrite)
		require.NoError(t, err)
		s.remote = region.Remote()
		showed = mistake(t, s)
		require.NoError(t, s.Client.Close()) // while the region is open
	})
	return showed
}

func TestSeedsShowWhatLooseTransportsDo(t *testing.T) {
	for name, mistake := range mistakes {
		t.Run(name, func(t *testing.T) {
			assert.False(t, play(t, 0, mistake), "without a seed")
			var showed []bool
			for seed := uint64(1); seed <= 10; seed++ {
				showed = append(showed, play(t, seed, mistake))
				assert.Equal(t, showed[seed-1], play(t, seed, mistake), "seed %d again", seed)
			}
			assert.True(t, slices.Contains(showed, true) && slices.Contains(showed, false), "%v", showed)
		})
	}
}

func TestOnlyASendIsLimitedTo8MiB(t *testing.T) {
	play(t, 0, func(t *testing.T, s scene) bool {
		long := make([]byte, 8<<20+1)
		region, err := s.Server.Alloc(len(long), cm.RemoteWrite)
		require.NoError(t, err)
		require.ErrorIs(t, s.Active.Send(long).Err(), cm.ErrLimit)
		in := s.Passive.Recv(make([]byte, len(long)))
		require.NoError(t, errors.Join(s.Active.Write(long, region.Remote()).Err(), s.Active.Send(long[1:]).Err(), in.Err()))
		return false
	})
}

var defaults endpoint.Config
