package auto

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

func TestParsePaths(t *testing.T) {
	assert.Equal(t, "shm,tcp", must(ParsePaths("TCP, shm")).String())
	for _, list := range []string{"", "tcp,", "udp"} {
		_, err := ParsePaths(list)
		assert.ErrorContains(t, err, "want any of shm,rdma,tcp")
	}
}

func TestNoPathInCommon(t *testing.T) {
	for _, c := range []struct {
		client, server Paths
		why            string
	}{
		{TCP, SharedMemory, "shm: the client's Driver.Paths lacks it; rdma: the client's Driver.Paths lacks it; tcp: the server's Driver.Paths lacks it"},
		{SharedMemory, TCP, "shm: the server's Driver.Paths lacks it"},
		{RDMA, allPaths, "rdma: at the server, "},
		{allPaths, RDMA, "rdma: at the server, "},
	} {
		d := newDuo(t, Driver{Paths: c.client}, Driver{Paths: c.server})
		_, err := d.client.Dial(patient(t), d.ln.Addr().String(), cm.Params{})
		assert.ErrorIs(t, err, cm.ErrUnreachable)
		assert.ErrorContains(t, err, c.why)
		eventually(t, "the server to forget the client", func() bool { return d.server.links().Open == 0 })
		assert.Zero(t, d.server.links().Established)
	}
}

func TestBothSidesSayWhyTheyAreOnTCP(t *testing.T) {
	newDuo(t, Driver{Paths: TCP}, Driver{}).connect(t).awaitPath(t, "tcp", "shm: the client's Driver.Paths lacks it; rdma: the client's")
	newDuo(t, Driver{}, Driver{Paths: TCP}).connect(t).awaitPath(t, "tcp", "shm: the server's Driver.Paths lacks it; rdma: the server's")
	d, p := proxied(t, Driver{})
	d.awaitPath(t, "tcp", "a proxy or NAT is in between")
	assert.ErrorContains(t, dialError(t, Driver{Paths: SharedMemory | RDMA}, p.addr), "a proxy or NAT is in between")
}

func TestOddOffersAreOnlyReasons(t *testing.T) {
	secret := newSecret()
	for _, o := range []offers{
		{},
		{SharedMemory: "../other", RDMA: []deviceOffer{{}}},
		{NoSharedMemory: "\x1b[2J\n" + strings.Repeat("x", 5000)},
	} {
		for _, paths := range []Paths{0, SharedMemory | RDMA, 0xff} {
			var answer strings.Builder
			require.NoError(t, sendHello(&answer, roleAccept, details{Paths: paths, Secret: secret.marshal(), Offers: o}))
			err := dialError(t, Driver{Paths: SharedMemory | RDMA}, says(t, answer.String()))
			require.ErrorIs(t, err, cm.ErrUnreachable)
			assert.NotContains(t, err.Error(), "\x1b")
			assert.Less(t, len(err.Error()), 1000)
		}
	}
}

func TestLinksPerPathSpreadsConnections(t *testing.T) {
	const lanes, each = 4, 5
	d := newDuo(t, Driver{LinksPerPath: lanes}, Driver{})
	byLink, began := map[string]int{}, time.Now()
	for range lanes * each {
		byLink[d.connect(t).server.ep.RemoteAddr().String()]++
	}
	if time.Since(began) > 400*time.Millisecond {
		t.Skip("the machine is so slow that a link may have passed for silent")
	}
	assert.Len(t, byLink, lanes)
	for addr, n := range byLink {
		assert.Equal(t, each, n, addr)
	}
}
