package auto

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/internal/cmerr"
)

// Nothing here dials these addresses.
var (
	firstAddr  = netip.MustParseAddr("10.0.0.1")
	ownSubnets = []subnet{
		{netip.MustParsePrefix("10.0.0.1/24"), "a"},
		{netip.MustParsePrefix("10.0.1.1/24"), "b"},
		{netip.MustParsePrefix("fd00::1/64"), "b"},
		{netip.MustParsePrefix("10.0.2.1/24"), "c"},
	}
)

func describe(ways []*way) string {
	var all []string
	for _, w := range ways {
		all = append(all, fmt.Sprint(w.local, ">", w.remote.Addr()))
	}
	return strings.Join(all, " ")
}

func TestTCPWays(t *testing.T) {
	for name, c := range map[string]struct{ offered, want string }{
		"none":             {"", ""},
		"each other card":  {"10.0.0.2 10.0.1.2 10.0.2.2", "10.0.1.1>10.0.1.2 10.0.2.1>10.0.2.2"},
		"one for a card":   {"fd00::2 10.0.1.2 10.0.1.3", "fd00::1>fd00::2"},
		"the client's own": {"10.0.1.1", ""},
		"not on a subnet":  {"10.0.3.2 192.0.2.1 127.0.0.1 0.0.0.0 :: fe80::1 fd00::2%b ::ffff:10.0.1.2", ""},
	} {
		offered := []netip.AddrPort{{}}
		for _, ip := range strings.Fields(c.offered) {
			offered = append(offered, netip.AddrPortFrom(netip.MustParseAddr(ip), 1))
		}
		assert.Equal(t, c.want, describe(tcpWays(ownSubnets, firstAddr, offered)), name)
	}
}

func TestDeviceWays(t *testing.T) {
	devices := []rdmacm.Device{
		{Name: "x", Kind: "RoCE", Addrs: []netip.Addr{firstAddr}},
		{Name: "y", Kind: "RoCE", Addrs: []netip.Addr{ownSubnets[1].Addr(), ownSubnets[2].Addr()}},
	}
	dialled := &way{remote: netip.MustParseAddrPort("10.9.0.2:1")}
	offer := func(device, kind, ip string) deviceOffer {
		return deviceOffer{netip.AddrPortFrom(netip.MustParseAddr(ip), 1), device, kind}
	}
	for name, c := range map[string]struct {
		offered []deviceOffer
		want    string
	}{
		"none":                     {[]deviceOffer{{}}, ""},
		"two pairs":                {[]deviceOffer{offer("p", "RoCE", "10.0.1.2"), offer("q", "RoCE", "10.0.0.2")}, "10.0.0.1>10.0.0.2 10.0.1.1>10.0.1.2"},
		"one device at the server": {[]deviceOffer{offer("p", "RoCE", "10.0.0.2"), offer("p", "RoCE", "10.0.1.2")}, "10.0.0.1>10.0.0.2"},
		"one device at the client": {[]deviceOffer{offer("p", "RoCE", "10.0.1.2"), offer("q", "RoCE", "fd00::2")}, "10.0.1.1>10.0.1.2"},
		"the dialled address":      {[]deviceOffer{offer("p", "RoCE", "10.9.0.2")}, "10.0.0.1>10.9.0.2"},
		"another kind":             {[]deviceOffer{offer("p", "iWARP", "10.0.0.2")}, ""},
		"a card without a device":  {[]deviceOffer{offer("p", "RoCE", "10.0.2.2")}, ""},
		"not on a subnet":          {[]deviceOffer{offer("p", "RoCE", "10.9.0.3"), offer("q", "RoCE", "127.0.0.1")}, ""},
	} {
		assert.Equal(t, c.want, describe(deviceWays(ownSubnets, devices, dialled, firstAddr, c.offered)), name)
	}
}

func TestRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, failure := new(way), errors.New("down")
		for range 100 {
			w.failed(failure)
			time.Sleep(maxPause)
		}
		assert.Equal(t, minRest, w.rest, "one outage is one failure")

		s := &client{current: w}
		for want := 2 * minRest; want < 4*maxRest; want *= 2 {
			time.Sleep(w.restLeft())
			s.tried(w, nil)
			s.lose(failure)
			assert.Equal(t, min(want, maxRest), w.restLeft(), "a way that flaps rests ever longer")
		}
		time.Sleep(w.restLeft())
		s.tried(w, nil)
		time.Sleep(steadyTime)
		s.lose(failure)
		assert.Equal(t, minRest, w.restLeft())
	})
}

func TestOnlyAProvenWayCanEndTheLink(t *testing.T) {
	dialled, offered := &way{proven: true}, new(way)
	s := &client{ways: []*way{dialled, offered}}
	for _, err := range []error{cmerr.ErrNoListener, errUnknownLink} {
		assert.Len(t, s.ways, 2)
		assert.ErrorIs(t, s.judge(dialled, err), errServerGone)
		assert.NotErrorIs(t, s.judge(offered, err), errServerGone)
	}
	assert.Equal(t, []*way{dialled}, s.ways)
}
