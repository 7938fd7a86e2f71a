//go:build rdma && guest

package fabric

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// It runs alone, so that its time is spent waiting.
func TestCableFirstConnect(t *testing.T) {
	c := newCable(t, 1500, 1500)
	client, addr := open(t, c.a), echoAt(t, open(t, c.b), at(c.b.ip, 0)).Addr().String()
	for range 8 {
		ip(t, "neigh flush dev %s", c.a.Device)
		elapsed := stopwatch(t)
		reach(t, client, addr)
		assert.Less(t, elapsed(), 4*time.Second)
	}
	assert.GreaterOrEqual(t, len(c.frames("ARP")), 16)
}

func TestCableCut(t *testing.T) {
	t.Parallel()
	c := newCable(t, 1500, 1500)
	client, server := open(t, c.a), open(t, c.b)
	l, ends := listen(t, server, at(c.b.ip, 0)), map[string]*endpoint.Endpoint{}
	for _, name := range []string{"idle", "busy", "waiting for a receive"} {
		ends[name], ends[name+", passive"] = testnet.Connect(t, client, l)
	}
	ends["mux"], ends["mux, passive"] = testnet.Connect(t, open(t, mux.Driver{Over: c.a}), listen(t, open(t, mux.Driver{Over: c.b}), at(c.b.ip, 0)))
	unaware, _ := testnet.Connect(t, client, l)
	failure := keepWriting(t, ends["busy"], server)
	recv, send := ends["idle"].Recv(nil), ends["waiting for a receive"].Send([]byte("early"))
	time.Sleep(time.Second)

	c.cut()
	elapsed := stopwatch(t)
	unaware.Free()
	assert.Less(t, elapsed(), atOnce, "Free")
	expectUnreachable(t, defaultPeerTimeout, ends)
	for _, err := range []error{<-failure, recv.Err(), send.Err()} {
		assert.ErrorIs(t, err, cm.ErrUnreachable)
	}
}

func TestCableWithUnequalMTUs(t *testing.T) {
	t.Parallel()
	c, ctx := newCable(t, 9000, 1500), testnet.Context(t)
	big, small := open(t, c.a), open(t, c.b)

	region, err := big.Alloc(64<<10, cm.RemoteRead|cm.RemoteWrite)
	require.NoError(t, err)
	ep, _ := testnet.Connect(t, small, listen(t, big, at(c.a.ip, 0)))
	out, back := random(64<<10), make([]byte, 64<<10)
	require.NoError(t, irp.WaitAll(ctx, ep.Write(out, region.Remote()), ep.Read(back, region.Remote())))
	assert.True(t, bytes.Equal(out, back))

	l := listen(t, small, at(c.b.ip, 0))
	ep, err = big.NewEndpoint()
	require.NoError(t, err)
	connect := ep.Connect(l.Addr().String(), cm.Params{})
	passive, err := l.GetRequest(ctx)
	require.NoError(t, err)
	for _, request := range []*irp.Request{passive.Accept(cm.Params{}), connect} {
		assert.ErrorContains(t, request.Wait(ctx), "the client's RDMA MTU is 4096 bytes, and the server's only 1024")
	}

	ip(t, "link set %[1]s mtu 9000\nlink set %[1]s-far mtu 9000", c.b.Device)
	testnet.Connect(t, big, l)
}

func TestSettingTOS(t *testing.T) {
	t.Parallel()
	c := newCable(t, 1500, 1500)
	for _, tos := range []struct{ client, server, fromServer int }{{0, 0, 0}, {104, 0, 104}, {104, 160, 160}, {0, 160, 160}} {
		c.a.TOS, c.b.TOS = tos.client, tos.server
		client, server := open(t, c.a), open(t, c.b)
		c.impair(0, nil)
		reach(t, client, echoAt(t, server, at(c.b.ip, 0)).Addr().String())
		require.GreaterOrEqual(t, len(c.frames("request")), 2)
		for _, f := range slices.Concat(c.frames("request"), c.frames("ACK")) {
			assert.EqualValues(t, map[bool]int{true: tos.client, false: tos.fromServer}[f.fromA], f.tos, "%+v", tos)
		}
		require.NoError(t, client.Close())
		require.NoError(t, server.Close())
		time.Sleep(200 * time.Millisecond) // for what is still in the relay
	}
}

// Each side repeats at its own pace, whatever the request says.
func TestSettingAckTimeout(t *testing.T) {
	t.Parallel()
	c := newCable(t, 1500, 1500)
	c.a.AckTimeout, c.b.AckTimeout = 134*time.Millisecond, 2147*time.Millisecond
	c.a.PeerTimeout, c.b.PeerTimeout = time.Hour, time.Hour // so that there are no probes
	active, passive := testnet.Connect(t, open(t, c.a), listen(t, open(t, c.b), at(c.b.ip, 0)))
	c.impair(0, func(f frame) bool { return f.kind != "ARP" })
	for _, send := range []*irp.Request{active.Send(nil), passive.Send(nil)} {
		require.ErrorIs(t, send.Wait(testnet.Context(t)), cm.ErrUnreachable)
	}
	for fromA, want := range map[bool]time.Duration{true: c.a.AckTimeout, false: c.b.AckTimeout} {
		sent := slices.DeleteFunc(c.frames("request"), func(f frame) bool { return f.fromA != fromA })
		require.Len(t, sent, 7, "a packet and six repeats")
		mean := sent[6].at.Sub(sent[0].at) / 6
		t.Logf("an AckTimeout of %v repeats every %v", want, mean)
		assert.Equal(t, fromA, mean < 600*time.Millisecond)
		assert.Equal(t, !fromA, mean > 1500*time.Millisecond)
	}
}

func TestSettingPeerTimeout(t *testing.T) {
	t.Parallel()
	c := newCable(t, 1500, 1500)
	c.a.PeerTimeout, c.b.PeerTimeout = leastPeerTimeout, time.Hour
	active, passive := testnet.Connect(t, open(t, c.a), listen(t, open(t, c.b), at(c.b.ip, 0)))
	eventually(t, "probes", func() bool { return len(c.frames("ACK")) >= 2 })
	for _, probe := range c.frames("request") {
		assert.True(t, probe.fromA)
	}
	c.cut()
	expectUnreachable(t, leastPeerTimeout, map[string]*endpoint.Endpoint{"hasty": active})
	assert.Equal(t, endpoint.Connected, passive.State())
}
