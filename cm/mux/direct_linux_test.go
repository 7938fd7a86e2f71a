package mux_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

const largeSize = 1 << 20

func TestLargeTransfersAreDirectOnlyOnADevice(t *testing.T) {
	eachCarrier(t, func(t *testing.T, n *testnet.Net) {
		p, sent := n.Pair(t), bytes.Repeat([]byte("direct.."), largeSize/8)
		_, err := p.Client.Register(sent, cm.Local)
		require.NoError(t, err)
		target, err := p.Server.Alloc(largeSize, cm.Local)
		require.NoError(t, err)
		require.NoError(t, irp.WaitAll(testnet.Context(t), p.Passive.Recv(target.Bytes()), p.Active.Send(sent)))
		assert.True(t, bytes.Equal(sent, target.Bytes()))

		links, network := p.Server.Stats().Links, p.Server.Limits().Network
		assert.EqualValues(t, largeSize, links.DirectBytes+links.CopiedBytes)
		assert.Equal(t, network == "mux+sim" || network == "mux+rdmacm", links.DirectBytes > links.CopiedBytes)
	})
}

func TestBadMemoryInALargeTransferSparesTheLink(t *testing.T) {
	good := func(testing.TB, int) []byte { return make([]byte, largeSize) }
	for name, c := range map[string]struct {
		own, target func(testing.TB, int) []byte
		reads       bool
	}{
		"a Send to read-only memory":   {good, testnet.ReadOnly, false},
		"a Send from a truncated file": {testnet.Truncated, good, false},
		"a Read into read-only memory": {testnet.ReadOnly, good, true},
		"a Read from a truncated file": {good, testnet.Truncated, true},
	} {
		t.Run(name, func(t *testing.T) {
			own, memory := c.own(t, largeSize), c.target(t, largeSize)
			eachCarrier(t, func(t *testing.T, n *testnet.Net) {
				n.MayLose = true
				p, ctx := n.Pair(t), testnet.Context(t)
				active, passive := testnet.Connect(t, p.Client, p.Listener)
				_, err := p.Client.Register(own, cm.Local)
				require.NoError(t, err)
				target, err := p.Server.Register(memory, cm.RemoteRead)
				require.NoError(t, err)
				if c.reads {
					p.Active.Read(own, target.Remote())
				} else {
					p.Passive.Recv(memory)
					p.Active.Send(own)
				}
				for _, ep := range []*endpoint.Endpoint{p.Active, p.Passive} {
					assert.ErrorIs(t, ep.NotifyDisconnect().Wait(ctx), cm.ErrBadMemory)
				}
				assert.NoError(t, irp.WaitAll(ctx, active.Send(nil), passive.Recv(nil)))
			})
		})
	}
}
