package main

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint/endpointtest"
)

// world is a server with two slots and a client, on a simulated network with a fake clock.
type world struct {
	*sim.Fabric
	serverNIC, clientNIC *sim.Device
	node                 *node
	client               *Client
}

func inWorld(t *testing.T, test func(*testing.T, world)) {
	synctest.Test(t, func(t *testing.T) {
		w := world{Fabric: endpointtest.Fabric(t, sim.Config{})}
		defer w.Clear()
		w.serverNIC, w.clientNIC = w.NewDevice(), w.NewDevice()
		w.node = startNode(t, w.serverNIC, "cache:1", 2)
		w.client = w.node.client(t, w.clientNIC)
		test(t, w)
	})
}

// stallTransfers lets the call that start makes ask for its lease, and then stops all traffic.
func (w world) stallTransfers(start func() *Call) (*Call, *sim.Fault) {
	granting := w.serverNIC.Hold(sim.Grant)
	call := start()
	<-granting.Hit()
	synctest.Wait()
	posting := w.clientNIC.Hold(sim.Post)
	granting.Clear()
	<-posting.Hit()
	stall := w.Stall()
	posting.Clear()
	<-stall.Hit()
	return call, stall
}

func TestATimeoutEndsNoOtherCall(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		require.NoError(t, put(t, w.client, "k", random(100, 1)))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		hasty, stall := w.stallTransfers(func() *Call { return w.client.Get(ctx, "k", split(make([]byte, 100), 10)) })
		patient := w.client.Put(t.Context(), "other", split(random(100, 2), 10))
		require.ErrorIs(t, result(hasty), context.DeadlineExceeded)
		select {
		case <-hasty.Done():
			t.Fatal("done while its Reads are posted")
		default:
		}
		stall.Clear()
		<-hasty.Done()
		require.NoError(t, result(patient))
		expect(t, w.client, "other", random(100, 2))
		assert.EqualValues(t, 1, w.node.provider.Stats().Accepts)
		assert.Zero(t, w.node.provider.Stats().Grants)
	})
}

func TestCloseEndsAStalledCall(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		call, _ := w.stallTransfers(func() *Call { return w.client.Put(t.Context(), "k", [][]byte{{1}}) })
		w.client.Close()
		assert.ErrorIs(t, result(call), net.ErrClosed)
	})
}

func TestACallDoesNotWaitForAClosedProvider(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		require.NoError(t, w.client.provider.Close())
		assert.ErrorIs(t, put(t, w.client, "k", []byte{1}), net.ErrClosed)
	})
}

func TestAServerThatDiesDuringAPut(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		call, stall := w.stallTransfers(func() *Call { return w.client.Put(t.Context(), "k", split(random(100, 1), 10)) })
		w.serverNIC.Kill()
		stall.Clear()
		w.node.stop()
		time.Sleep(time.Minute)
		startNode(t, w.NewDevice(), w.node.addr, 2)
		require.NoError(t, result(call))
		expect(t, w.client, "k", random(100, 1))
	})
}

func TestACallOutlivesAFailedDeviceCall(t *testing.T) {
	failure := errors.New("injected")
	for _, call := range []sim.Call{sim.Post, sim.Grant, sim.Connect, sim.Accept} {
		inWorld(t, func(t *testing.T, w world) {
			if call == sim.Connect || call == sim.Accept {
				w.client.ep.Disconnect()
			}
			fault := w.Fail(call, failure).Once()
			require.NoError(t, put(t, w.client, "a", []byte{1}))
			<-fault.Hit()
			require.NoError(t, put(t, w.client, "b", []byte{2}))
			expect(t, w.client, "a", []byte{1}) // so no slot was lost
		})
	}
}

func TestAnUnfinishedPutChangesNothing(t *testing.T) {
	for logged, end := range map[string]func(*sim.Device){
		"lost a client":    (*sim.Device).Kill,
		errExpired.Error(): func(*sim.Device) { time.Sleep(leaseTerm) },
	} {
		inWorld(t, func(t *testing.T, w world) {
			require.NoError(t, put(t, w.client, "k", []byte{1}))
			nic := w.NewDevice()
			raw := w.node.rawClient(t, nic)
			require.NoError(t, raw.Write([]byte{2}, raw.lease(opPut, "k")).Wait(t.Context()))
			end(nic)
			synctest.Wait()
			require.NoError(t, put(t, w.client, "other", []byte{3}))
			expect(t, w.client, "k", []byte{1}) // and the lease's slot is back
			w.node.stop()
			assert.Contains(t, w.node.logged.String(), logged)
		})
	}
}

func TestEvictionSparesTheRecentAndTheLeased(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		require.NoError(t, errors.Join(put(t, w.client, "a", []byte{1}), put(t, w.client, "b", []byte{2})))
		expect(t, w.client, "a", []byte{1})
		require.NoError(t, put(t, w.client, "c", []byte{3}))
		_, err := get(t, w.client, "b")
		require.ErrorIs(t, err, ErrNotFound)

		raw := w.node.rawClient(t, w.Fabric)
		raw.lease(opGet, "a")
		raw.lease(opGet, "c")
		require.ErrorIs(t, put(t, w.client, "d", []byte{4}), ErrFull)
		expect(t, w.client, "a", []byte{1})
		raw.Free()
		synctest.Wait()
		require.NoError(t, put(t, w.client, "d", []byte{4}))
		w.node.stop()
		assert.Empty(t, w.node.logged.String(), "a client that leaves in order is no loss")
	})
}

func TestABadClientLosesOnlyItsConnection(t *testing.T) {
	inWorld(t, func(t *testing.T, w world) {
		require.NoError(t, put(t, w.client, "k", []byte{1}))
		for _, bad := range [][]byte{nil, {byte(opPut)}, request{op: 3}.marshal(), make([]byte, maxRequest+1)} {
			_, err := w.node.rawClient(t, w.Fabric).exchange(bad)
			assert.ErrorIs(t, err, cm.ErrDisconnected)
		}
		greedy := w.node.rawClient(t, w.Fabric)
		for range depth {
			greedy.lease(opGet, "k")
		}
		_, err := greedy.exchange(request{opGet, 1, "k"}.marshal())
		assert.ErrorIs(t, err, cm.ErrDisconnected)
		_, err = w.client.provider.Dial(t.Context(), w.node.addr, cm.Params{})
		assert.ErrorContains(t, err, "kvcache 1")
		expect(t, w.client, "k", []byte{1})
	})
}
