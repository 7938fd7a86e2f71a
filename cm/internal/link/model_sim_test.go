package link_test

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/cmwire"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/sim"
)

// simDoor passes on the server's end of each wire.
type simDoor struct {
	link.Door
	t     *testing.T
	wires chan link.Wire
}

func (d simDoor) Take(_ net.Addr, answer link.Answer) {
	go func() {
		wire, err := answer(context.Background(), func() error { return nil })
		assert.NoError(d.t, err)
		d.wires <- wire
	}()
}

// onSim makes the wires that a device would have, on a fabric of their own.
func onSim(t *testing.T) link.Medium {
	const addr = "server:1"
	fabric := sim.NewFabric(sim.Config{})
	carrier, err := cmwire.Open(fabric, cm.Options{})
	require.NoError(t, err)
	door := simDoor{t: t, wires: make(chan link.Wire)}
	listener, err := carrier.Listen(addr, door)
	require.NoError(t, err)
	t.Cleanup(func() {
		listener.Destroy()
		assert.NoError(t, carrier.Close())
		assert.Zero(t, fabric.Stats().IDs)
		assert.Empty(t, fabric.Violations())
	})
	one := make(chan struct{}, 1)
	return func() (client, server link.Wire) {
		one <- struct{}{}
		defer func() { <-one }()
		client, err := carrier.Dial(context.Background(), link.Target{Addr: addr})
		assert.NoError(t, err)
		return client, <-door.wires
	}
}

func TestEveryVerbIsExactWhereverSimIsCut(t *testing.T) { link.CutEverywhere(t, onSim) }
