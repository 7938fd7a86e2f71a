package shm

import (
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

func withHost(host, addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return net.JoinHostPort(host, port)
}

// None of these hosts is looked up or sent to.
func TestHosts(t *testing.T) {
	const v4, v6, refused = "127.0.0.1", "::1", ""
	for listen, reaches := range map[string]map[string]string{
		"":          {v4: v4, v6: v6, "127.0.0.2": "127.0.0.2", "localhost": v4, "": v4},
		"::":        {v4: v4, v6: v6, "::": v4},
		"LocalHost": {v4: v4, "LOCALHOST.": v4, "::ffff:127.0.0.1": v4, "0.0.0.0": v4, must(os.Hostname()): v4, v6: refused, "127.0.0.2": refused},
		v6:          {v6: v6, "0:0::1": v6, "localhost": v6, v4: refused},
	} {
		_, addr := serveHere(t, Driver{}, net.JoinHostPort(listen, "0"))
		client := provider(t, Driver{})
		for host, want := range reaches {
			ep, err := client.Dial(forever, withHost(host, addr), cm.Params{})
			if want == refused {
				assert.ErrorIs(t, err, cm.ErrRefused, "%q to %q", host, listen)
			} else if assert.NoError(t, err, "%q to %q", host, listen) {
				assert.Equal(t, withHost(want, addr), ep.RemoteAddr().String())
			}
		}
	}
}

func TestOtherMachinesAreNotThisOne(t *testing.T) {
	p, addr := serveHere(t, Driver{}, ":0")
	for _, host := range []string{"2001:db8::7", "elsewhere.invalid"} {
		_, err := p.Dial(forever, withHost(host, addr), cm.Params{})
		assert.ErrorIs(t, err, cm.ErrUnreachable)
		assert.ErrorContains(t, err, "stays on this host")
		_, err = p.Listen(net.JoinHostPort(host, "0"))
		assert.ErrorIs(t, err, syscall.EADDRNOTAVAIL)
	}
}

func TestOverlappingAddresses(t *testing.T) {
	p := provider(t, Driver{})
	for _, test := range []struct {
		first, second string
		want          error
	}{
		{"", "127.0.0.1", syscall.EADDRINUSE},
		{"", "::1", syscall.EADDRINUSE},
		{"::1", "", syscall.EADDRINUSE},
		{"localhost", "127.0.0.1", syscall.EADDRINUSE},
		{"127.0.0.1", "::1", nil},
	} {
		first := must(p.Listen(net.JoinHostPort(test.first, "0")))
		_, err := p.Listen(withHost(test.second, first.Addr().String()))
		assert.ErrorIs(t, err, test.want, "%q then %q", test.first, test.second)
	}
}

func TestReplacedListenerGetsTheRequests(t *testing.T) {
	client, old, successor := provider(t, Driver{}), provider(t, Driver{}), provider(t, Driver{})
	ln := must(old.Listen(anyPort))
	addr := ln.Addr().String()
	for i := range 50 {
		ep := must(client.NewEndpoint())
		connect := ep.Connect(addr, cm.Params{})
		ctx := until(t, connect)
		passive, err := ln.GetRequest(ctx)
		require.NoError(t, err, "Connect's result: %v", connect.Err())
		require.NoError(t, passive.Accept(cm.Params{}).Wait(forever))
		require.NoError(t, connect.Wait(forever))
		if i%2 == 0 { // or else a connection keeps the old link alive
			ep.Free()
			passive.Free()
		}
		require.NoError(t, ln.Close())
		old, successor = successor, old
		ln = must(old.Listen(addr))
	}
}
