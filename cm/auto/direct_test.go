package auto

import (
	"bytes"
	"crypto/tls"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/irp"
)

func TestLargeTransfersAreDirectUnlessTheLinkHasTLS(t *testing.T) {
	t.Parallel()
	withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) {
		_, hosts := simHosts(t)
		hosts[0].tls, hosts[1].tls = config, config
		d := newDuo(t, hosts[0], hosts[1]).connect(t)
		d.awaitPath(t, "rdma:sim0", "")
		const size = 1 << 20
		own, target := must(d.client.Register(noise(size), cm.Local)), must(d.server.Alloc(size, cm.Local))
		move := func() {
			clear(target.Bytes())
			assert.NoError(t, irp.WaitAll(patient(t), d.server.ep.Recv(target.Bytes()), d.client.ep.Send(own.Bytes())))
			assert.True(t, bytes.Equal(own.Bytes(), target.Bytes()))
		}
		move()
		assert.Equal(t, config == nil, d.server.links().DirectBytes > 0)

		if config != nil {
			return
		}

		// The device goes away in the middle of one, which TCP then finishes.
		held := hosts[1].device.Load().Hold(sim.Register)
		var removing sync.WaitGroup
		defer removing.Wait()
		removing.Go(func() {
			<-held.Hit()
			hosts[1].device.Load().Remove()
			held.Clear()
		})
		move()
		assert.Positive(t, d.client.links().StepsDown)
	})
}

func TestConformanceWithDirectTransfers(t *testing.T) {
	_, hosts := simHosts(t)
	hosts[0].paths = RDMA
	cmtest.Run(t, cmtest.Config{Driver: hosts[0], Host: "127.0.0.1"})
}
