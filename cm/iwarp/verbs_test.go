package iwarp_test

// The bytes here are written out from RFC 5040 and RFC 7306, and not by wv's encoder.

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
	"github.com/wv/wv/tests/testnet"
)

const ones = "ffffffffffffffff"

func unspaced(s string) string { return strings.ReplaceAll(s, " ", "") }

func (p *peer) writeHex(segment string) {
	b, err := hex.DecodeString(unspaced(segment))
	require.NoError(p.t, err)
	p.write(mpa.FPDU(b, true))
}

func (p *peer) expectHex(want string) {
	p.t.Helper()
	assert.Equal(p.t, unspaced(want), hex.EncodeToString(segment(p.readSegment())))
}

func TestVerbsOnTheWire(t *testing.T) {
	ep, server := connected(t, provider(t, iwarp.Driver{}))
	remote := cm.Remote{Addr: 0x10, Len: 8, Key: 0xabcd}
	var added, swapped uint64
	b := ep.NewBatch()
	b.SendInvalidate(0x01020304, []byte{0xee})
	b.WriteImm([]byte{0xdd}, remote, 0x1122334455667788)
	b.FetchAdd(remote, 5, &added)
	b.CompareSwap(remote, 6, 7, &swapped)
	req := b.Post()
	server.expectHex("4144 01020304 00000000 00000001 00000000 ee")
	server.expectHex("c140 0000abcd 0000000000000010 dd")
	server.expectHex("4148 00000000 00000000 00000002 00000000 1122334455667788")
	const target, zero = "00000001 0000abcd 0000000000000010", "0000000000000000"
	server.expectHex("414a 00000000 00000001 00000001 00000000 00000000" + target + "0000000000000005" + zero + zero + ones)
	server.expectHex("414a 00000000 00000001 00000002 00000000 00000002" + target + "0000000000000007" + ones + "0000000000000006" + ones)
	server.writeHex("414b 00000000 00000003 00000001 00000000 00000001 0000000000000102")
	server.writeHex("414b 00000000 00000003 00000002 00000000 00000001 0000000000000304")
	require.NoError(t, req.Wait(testnet.Context(t)))
	assert.Equal(t, []uint64{0x102, 0x304}, []uint64{added, swapped})
}

func atomicRequest(msn, code int, key uint32, addr int, operands string) string {
	return fmt.Sprintf("414a 00000000 00000001 %08x 00000000 %08x 000000aa %08x %016x %s", msn, code, key, addr, operands)
}

func TestMaskedAtomicsOfAStockPeer(t *testing.T) {
	p := provider(t, iwarp.Driver{})
	region, err := p.Register(binary.NativeEndian.AppendUint64(nil, 0x00000001ffffffff), cm.RemoteAtomic)
	require.NoError(t, err)
	_, client, _ := accepted(t, listen(t, p), usualRequest)
	for i, step := range []struct {
		code          int
		operands, old string
	}{
		{0, "0000000100000002 0000000080000000 0000000000000000" + ones, "00000001ffffffff"}, // two fields
		{2, ones + "000000000000ff00 7777777777777701 00000000000000ff", "0000000200000001"},
		{2, ones + ones + "0000000000000000 0000000000000001", "000000020000ff01"}, // which differs
		{0, strings.Repeat("00", 24) + ones, "000000020000ff01"},
	} {
		client.writeHex(atomicRequest(i+1, step.code, region.Remote().Key, 0, step.operands))
		client.expectHex(fmt.Sprintf("414b 00000000 00000003 %08x 00000000 000000aa %s", i+1, step.old))
	}
}

func TestBadVerbsGetTheirTerminate(t *testing.T) {
	p := provider(t, iwarp.Driver{})
	l, memory := listen(t, p), make([]byte, 16)
	region, err := p.Register(memory, cm.RemoteAtomic)
	require.NoError(t, err)
	key, operands := region.Remote().Key, "0000000000000001"+strings.Repeat("00", 24)
	for name, c := range map[string]struct {
		segment string
		want    soft.Fault
	}{
		"unaligned":          {atomicRequest(1, 0, key, 4, operands), 0x0207},
		"out of range":       {atomicRequest(1, 0, key, 16, operands), 0x0101},
		"unknown operation":  {atomicRequest(1, 1, key, 0, operands), 0x0206},
		"short request":      {atomicRequest(1, 0, key, 0, operands[2:]), 0x02ff},
		"request out of MSN": {atomicRequest(2, 0, key, 0, operands), 0x1203},
		"unasked response":   {"414b 00000000 00000003 00000001 00000000 00000001" + ones, 0x0206},
		"short immediate":    {"4148 00000000 00000000 00000001 00000000 11223344", 0x02ff},
		"long immediate":     {"4149 00000000 00000000 00000001 00000000 00" + ones, 0x02ff},
		"shared key":         {fmt.Sprintf("4146 %08x 00000000 00000001 00000000", key), 0x0109},
	} {
		t.Run(name, func(t *testing.T) {
			ep, client, _ := accepted(t, l, usualRequest)
			client.writeHex(c.segment)
			h, payload := client.readSegment()
			require.Equal(t, ddp.OpTerminate, h.Op)
			assert.Equal(t, c.want, soft.Fault(binary.BigEndian.Uint16(payload)))
			assert.Error(t, ep.NotifyDisconnect().Wait(testnet.Context(t)))
			assert.Equal(t, make([]byte, 16), memory)
		})
	}
}

func TestPeerWithoutAtomicsIsNamed(t *testing.T) {
	ep, server := connected(t, provider(t, iwarp.Driver{}))
	b := ep.NewBatch()
	b.FetchAdd(cm.Remote{Len: 8}, 1, nil)
	req := b.Post()
	server.write(mpa.FPDU(ddp.Terminate(soft.BadOpcode, segment(server.readSegment())), true))
	assert.ErrorContains(t, req.Wait(testnet.Context(t)), "a stack without RFC 7306")
}
