package endpoint_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/tests/testnet"
)

// handFed is a transport whose one receive pool is worked by the test.
type handFed struct {
	cm.Driver
	cm.Transport
	receiver cm.Receiver
	posted   []int
}

type handFedPool struct{ *handFed }

func (d *handFed) Open() (_ cm.Transport, err error) {
	d.Transport, err = d.Driver.Open()
	return d, err
}

func (d *handFed) NewRecvPool([]byte, int, cm.Registration) (cm.RecvPool, error) {
	return handFedPool{d}, nil
}

func (p handFedPool) Attach(_ cm.ID, r cm.Receiver) error {
	p.receiver = r
	return nil
}

func (p handFedPool) Post(slot int) { p.posted = append(p.posted, slot) }
func (p handFedPool) Close() error  { return nil }

// If both sides end at once, the transport may pass on a held message before Disconnect drops it.
func TestSimPoolGivesNothingAfterAnEnd(t *testing.T) {
	bubble(t, func(t *testing.T, n *testnet.Net) {
		d := &handFed{Driver: n.Driver}
		p := (&testnet.Net{Driver: d}).Provider(t, defaults)
		pool, err := p.NewRecvPool(4, 8)
		require.NoError(t, err)
		ep := newEndpoint(t, p)
		require.NoError(t, ep.RecvFrom(pool))
		require.Error(t, result(t, ep.Connect("127.0.0.1:1", noData)))
		d.receiver.Received(3, 8, cm.MessageInfo{})

		m, err := pool.Next(cancelled())
		require.NoError(t, err)
		assert.True(t, m.Ended)
		_, err = pool.Next(cancelled())
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, []int{3}, d.posted)
	})
}
