//go:build guest

package iwarp_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func TestSiwCaptureOfVerbsDecodes(t *testing.T) {
	var key uint32
	file := capture(t, func() {
		pair := (&testnet.Net{Driver: iwarp.Driver{}, Host: "127.0.0.1"}).Pair(t)
		region, err := pair.Server.Alloc(16, cm.Local)
		require.NoError(t, err)
		grant, err := region.Grant(pair.Passive, 0, 16, cm.RemoteWrite|cm.RemoteAtomic)
		require.NoError(t, err)
		key = grant.Remote().Key
		recvs := []*irp.Request{pair.Passive.Recv(make([]byte, 8)), pair.Passive.Recv(make([]byte, 8))}
		b, ctx := pair.Active.NewBatch(), testnet.Context(t)
		b.WriteImm([]byte("written"), grant.Remote().Slice(8, 16), 0x1122334455667788)
		require.NoError(t, b.Post().Wait(ctx))
		b.FetchAdd(grant.Remote(), 1001, nil)
		require.NoError(t, b.Post().Wait(ctx))
		b.CompareSwap(grant.Remote(), 1001, 2002, nil)
		require.NoError(t, b.Post().Wait(ctx))
		b.SendInvalidate(key, []byte("done"))
		require.NoError(t, irp.WaitAll(ctx, append(recvs, b.Post())...))
	})
	decoded := strings.Join(strings.Fields(decode(t, file)), " ")
	for _, want := range []string{
		// tshark 4.0 has no name for immediate data, but decodes the header in front of its 8 bytes.
		`ULPDU length: 26 bytes [^=]+(=[^=]+){1,8} Queue number: 0 Message sequence number: 1 Message offset: 0 [^=]+(=[^=]+){1,3}= OpCode: [\w ]+ \(0x8\)`,
		fmt.Sprintf(`FetchAdd \(0\) Request Identifier: 1 Remote STag: %d Remote Tagged Offset: 0 Add Data: 1001 Add Mask: 0x0{16} `, key),
		fmt.Sprintf(`CmpSwap \(2\) Request Identifier: 1 Remote STag: %d Remote Tagged Offset: 0 Swap Data: 2002 Swap Mask: 0xf{16} `+
			`Compare Data: 1001 Compare Mask: 0xf{16} `, key),
		`Atomic Response \(0xb\) Original Request Identifier: 1 Original [\w ]+: 0 `,
		`Atomic Response \(0xb\) Original Request Identifier: 1 Original [\w ]+: 1001 `,
		fmt.Sprintf(`Send with Invalidate \(0x4\) Invalidate STag: %d `, key),
	} {
		assert.Regexp(t, want, decoded)
	}
	assert.Equal(t, strings.Count(decoded, "ULPDU length"), strings.Count(decoded, "(Good CRC32)"))
	assert.NotContains(t, decoded, "Malformed")
}

// siw has nothing of RFC 7306. It has Send with Invalidate, but not the key that is named here.
func TestSiwRefusesVerbsClearly(t *testing.T) {
	word := cm.Remote{Len: 8, Key: 0x100}
	for name, c := range map[string]struct {
		add      func(*endpoint.Batch)
		answered bool // The others may succeed once they are sent.
		kind     error
		text     string
	}{
		"FetchAdd":       {func(b *endpoint.Batch) { b.FetchAdd(word, 1, nil) }, true, cm.ErrProtocol, "a stack without RFC 7306"},
		"CompareSwap":    {func(b *endpoint.Batch) { b.CompareSwap(word, 1, 2, nil) }, true, cm.ErrProtocol, "a stack without RFC 7306"},
		"WriteImm":       {func(b *endpoint.Batch) { b.WriteImm(nil, word, 1) }, false, cm.ErrProtocol, "a stack without RFC 7306"},
		"SendInvalidate": {func(b *endpoint.Batch) { b.SendInvalidate(0x7fffff00, make([]byte, 16)) }, false, cm.ErrAccess, "the key to invalidate"},
	} {
		t.Run(name, func(t *testing.T) {
			host, port, addr := siwAddr(t)
			tool(t, "rping -s -a % -p %", host, port)
			awaitListener(t, port)
			ctx := testnet.Context(t)
			ep, err := provider(t, iwarp.Driver{}).Dial(ctx, addr, cm.Params{})
			require.NoError(t, err)
			b := ep.NewBatch()
			c.add(b)
			if err := b.Post().Wait(ctx); c.answered {
				assert.ErrorContains(t, err, c.text)
			}
			err = ep.NotifyDisconnect().Wait(ctx)
			assert.ErrorIs(t, err, c.kind)
			assert.ErrorContains(t, err, c.text)
		})
	}
}
