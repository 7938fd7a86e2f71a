package iwarp_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// siw sends the layer and the type in each other's place, and here has no flag that shows it.
func TestTerminatesAreNamedInEitherOrder(t *testing.T) {
	p := provider(t, iwarp.Driver{})
	l := listen(t, p)
	for _, c := range []struct {
		rfc, siw     string
		answersReply bool
		kind         error
		text         string
	}{
		{"0206 0000", "2006 0000", false, cm.ErrProtocol, "a stack without RFC 7306"},
		{"2006 0000", "0206 0000", true, cm.ErrProtocol, "read depth too low"},
		{"2002 0000", "0202 0000", false, cm.ErrProtocol, "bad CRC"},
		{"1206 0000", "2106 0000", false, cm.ErrProtocol, "bad DDP version"},
		{"0209 0000", "2009 0300", false, cm.ErrAccess, "the key to invalidate"},
	} {
		for _, payload := range []string{c.rfc, c.siw} {
			var ep *endpoint.Endpoint
			var other *peer
			if c.answersReply {
				ep, other, _ = accepted(t, l, usualRequest)
			} else {
				ep, other = connected(t, p)
			}
			other.writeHex("4147 00000000 00000002 00000001 00000000" + payload)
			err := ep.NotifyDisconnect().Wait(testnet.Context(t))
			assert.ErrorIs(t, err, c.kind, payload)
			assert.ErrorContains(t, err, c.text, payload)
			other.Close()
		}
	}
}
