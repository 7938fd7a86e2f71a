//go:build rdma && guest

package fabric

import (
	"fmt"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

var lastPort atomic.Int32

// unusedPort is below those that the kernel picks.
func unusedPort() int { return 4000 + int(lastPort.Add(1)) }

func TestAddressLinkLocal(t *testing.T) { each(t, allTransports, nil, useLinkLocal) }

// It runs before the others have added their addresses, about each of which Open would ask.
func TestAddressLinkLocalAlone(t *testing.T) {
	for _, kind := range []string{"rxe", "siw"} {
		t.Run(kind, func(t *testing.T) { useLinkLocal(t, newHost(t, kind, linkLocalAddr)) })
	}
}

func useLinkLocal(t *testing.T, h host) {
	client, l := h.open(t), listen(t, h.open(t), at(h.linkLocal(), 0))
	active, passive := testnet.Connect(t, client, l)
	assert.Equal(t, at(h.linkLocal(), portOf(l.Addr())), l.Addr().String())
	assert.Equal(t, l.Addr().String(), active.RemoteAddr().String())
	assert.Equal(t, l.Addr().String(), passive.LocalAddr().String())
	assert.Equal(t, h.link(), passive.RemoteAddr().(*net.TCPAddr).Zone)

	link, err := net.InterfaceByName(h.link())
	require.NoError(t, err)
	port := portOf(echoAt(t, h.open(t), at(h.linkLocal(), 0)).Addr())
	reach(t, client, at(fmt.Sprintf("fe80::%d%%%d", h.subnet, link.Index), port))
	_, err = visit(t, client, at(h.linkLocal(), 0), at(h.linkLocal(), port))
	require.NoError(t, err)
}

func TestAddressNameWithSeveral(t *testing.T) {
	each(t, allTransports, nil, func(t *testing.T, h host) {
		client, server := h.open(t), h.open(t)
		for _, ip := range []string{h.v4(first), h.v4(second), h.v6(first)} {
			addr := at(h.name(), portOf(echoAt(t, server, at(ip, unusedPort())).Addr()))
			reach(t, client, addr)
			_, err := visit(t, client, at(ip, 0), addr)
			require.NoError(t, err)
		}
		_, err := visit(t, client, "", at(h.name(), unusedPort()))
		require.ErrorIs(t, err, cm.ErrRefused)
	})
}

func TestAddressOfANameBringsTheRequestOnce(t *testing.T) {
	each(t, allTransports, nil, func(t *testing.T, h host) {
		const timeout = 30 * time.Second
		client := (&testnet.Net{Driver: h.driver(0), MayLose: true}).Provider(t, endpoint.Config{ConnectTimeout: timeout})
		server := h.open(t)
		for name, answer := range map[string]func(*endpoint.Endpoint){
			"reject":              func(ep *endpoint.Endpoint) { assert.NoError(t, ep.Reject([]byte("no"))) },
			"reject without data": func(ep *endpoint.Endpoint) { assert.NoError(t, ep.Reject(nil)) },
			"Free":                func(*endpoint.Endpoint) {},
			"held past its share": func(*endpoint.Endpoint) { time.Sleep(timeout/3 + time.Second) },
		} {
			l := listen(t, server, at("", unusedPort()))
			var requests atomic.Int32
			serve(t, l, func(ep *endpoint.Endpoint) {
				requests.Add(1)
				answer(ep)
			})
			_, err := visit(t, client, "", at(h.name(), portOf(l.Addr())))
			assert.Error(t, err, name)
			assert.NotErrorIs(t, err, cm.ErrRefused, name)
			assert.EqualValues(t, 1, requests.Load(), name)
		}
	})
}

func TestAddressOfANameIsSilent(t *testing.T) {
	each(t, allTransports, nil, func(t *testing.T, h host) {
		client := (&testnet.Net{Driver: h.driver(0), MayLose: true}).Provider(t, endpoint.Config{ConnectTimeout: 30 * time.Second})
		reach(t, client, at(h.staleName(), portOf(echoAt(t, h.open(t), at(h.v4(first), 0)).Addr())))
	})
}

func TestAddressWildcardTakesBothFamilies(t *testing.T) {
	each(t, allTransports, nil, func(t *testing.T, h host) {
		client, server := h.open(t), h.open(t)
		for _, wildcard := range []string{"", "0.0.0.0", "::"} {
			l := echoAt(t, server, at(wildcard, 0))
			reach(t, client, l.Addr().String())
			for _, ip := range []string{h.v4(first), h.v6(first), h.linkLocal()} {
				reach(t, client, at(ip, portOf(l.Addr())))
				port := unusedPort()
				local, err := visit(t, client, at(wildcard, port), at(ip, portOf(l.Addr())))
				require.NoError(t, err, "from %q", wildcard)
				assert.Equal(t, port, portOf(local))
			}
		}
	})
}

func TestAddressToBindTo(t *testing.T) {
	each(t, allTransports, nil, func(t *testing.T, h host) {
		client, addr := h.open(t), echoAt(t, h.open(t), at(h.v4(first), 0)).Addr().String()
		local, err := visit(t, client, at(h.v4(second), 0), addr)
		require.NoError(t, err)
		assert.Equal(t, at(h.v4(second), portOf(local)), local.String())

		from := at(h.v4(second), unusedPort())
		for i := range 30 {
			local, err := visit(t, client, from, addr)
			require.NoError(t, err, "use %d of the port", i)
			assert.Equal(t, from, local.String())
		}

		from = at(h.v4(second), unusedPort())
		holder, err := client.NewEndpoint()
		require.NoError(t, err)
		require.NoError(t, holder.Bind(from))
		_, err = visit(t, client, from, addr)
		require.ErrorIs(t, err, syscall.EADDRINUSE)
	})
}

func TestAddressOfOwnHostChanges(t *testing.T) {
	one := func(s subnet) string { return "addr add " + s.v4(first) + "/24 dev %[1]s" }
	each(t, allTransports, one, func(t *testing.T, h host) {
		client, server := h.open(t), h.open(t)
		port := portOf(echoAt(t, server, at("", 0)).Addr())
		neighbour := at(h.v4(silent), port)
		ip(t, "neigh add %s lladdr 02:00:00:00:00:99 dev %s", h.v4(silent), h.link())
		reach(t, client, at(h.v4(first), port))

		ip(t, "addr add %s/24 dev %[3]s\naddr del %[2]s/24 dev %[3]s", h.v4(9), h.v4(first), h.link())
		eventually(t, "the kernel to give the device its new address", func() bool {
			l, err := server.Listen(at(h.v4(9), 0))
			return err == nil && l.Close() == nil
		})
		local, err := visit(t, client, "", at(h.v4(9), port))
		require.NoError(t, err)
		assert.Equal(t, at(h.v4(9), portOf(local)), local.String())

		// Another host is called from the new address too, and so is waited for.
		ep, err := client.NewEndpoint()
		require.NoError(t, err)
		connect := ep.Connect(neighbour, cm.Params{})
		select {
		case <-connect.Done():
			t.Error(connect.Err())
		case <-time.After(2 * time.Second):
		}
	})
}

// A client that is to try elsewhere must be able to tell "nobody is there" from "the server said no".
func TestAddressWithNobodyThere(t *testing.T) {
	each(t, allTransports, nil, func(t *testing.T, h host) {
		client, server := h.open(t), h.open(t)
		listening, bound := unusedPort(), unusedPort()
		echoAt(t, server, at(h.v4(first), listening))
		holder, err := server.NewEndpoint()
		require.NoError(t, err)
		require.NoError(t, holder.Bind(at(h.v4(first), bound)))
		addrs := []string{at(h.v4(first), unusedPort()), at(h.v4(first), bound)}
		if h.kind != "rxe" { // where the kernel gives the same code as for a reject without data
			addrs = append(addrs, at(h.v4(second), listening))
		}
		for _, addr := range addrs {
			_, err := visit(t, client, "", addr)
			assert.ErrorIs(t, err, cm.ErrRefused, addr)
		}
		_, err = visit(t, client, "", at(h.v4(77), listening)) // which does not answer ARP
		assert.ErrorIs(t, err, cm.ErrUnreachable)
	})
}
