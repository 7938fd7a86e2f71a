//go:build rdma && guest

package rdmacm_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cmd/wvsim/rping"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

const rounds = 20

var pingSizes = []int{64, rping.MaxSize}

func serve(t *testing.T, l *endpoint.Listener, size int) (int, error) {
	ep, err := l.GetRequest(testnet.Context(t))
	if err != nil {
		return 0, err
	}
	return rping.Serve(testnet.Context(t), ep, size)
}

// rping exits 0 after an early disconnect, so its rounds are counted.
func TestRping(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		p := n.Provider(t, defaults)
		for _, size := range pingSizes {
			flags := "-v -V -a " + n.Host + " -S " + strconv.Itoa(size) + " -p"
			addr, port := unusedAddr(n)
			output, _ := start(t, "rping -s", flags, port)
			awaitListener(t, n, addr)
			done, err := rping.Ping(testnet.Context(t), p, addr, rounds, size)
			require.NoError(t, err)
			assert.Equal(t, rounds, done)
			assert.Equal(t, rounds, strings.Count(output(), "server ping data:"))

			addr, port = unusedAddr(n)
			l, err := p.Listen(addr)
			require.NoError(t, err)
			output, _ = start(t, "rping -c", flags, port, "-C", strconv.Itoa(rounds))
			served, err := serve(t, l, size)
			require.NoError(t, err)
			assert.Equal(t, rounds, served)
			assert.Equal(t, rounds, strings.Count(output(), "ping data:"))
		}
	})
}

func TestPackageIwarpAcrossSiw(t *testing.T) {
	n := siw(t)
	kernel, software := n.Provider(t, defaults), (&testnet.Net{Driver: iwarp.Driver{}}).Provider(t, defaults)
	for client, server := range map[*endpoint.Provider]*endpoint.Provider{kernel: software, software: kernel} {
		l := n.Listen(t, server)
		for _, size := range pingSizes {
			var g errgroup.Group
			g.Go(func() error {
				served, err := serve(t, l, size)
				assert.Equal(t, rounds, served)
				return err
			})
			done, err := rping.Ping(testnet.Context(t), client, l.Addr().String(), rounds, size)
			assert.NoError(t, err, "from %s", client.Limits().Network)
			assert.Equal(t, rounds, done)
			require.NoError(t, g.Wait())
		}
	}
}
