// Package knowntext is for tests that look at what crosses a wire.
package knowntext

import (
	"context"
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// Carry makes a connection to addr, which leads to ln, and has each verb carry a text of its own that ends in mark. It
// returns those by verb, for a test that looks for them on the wire. The connection is left to the providers.
func Carry(t *testing.T, client, server *endpoint.Provider, ln *endpoint.Listener, addr string, mark byte) map[string][]byte {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	texts := make(map[string][]byte)
	text := func(verb string) []byte {
		texts[verb] = append([]byte("the known text of "+verb), mark)
		return texts[verb]
	}
	word := func(verb, letters string) uint64 { // It reads the same in both byte orders.
		texts[verb] = []byte{letters[0], letters[1], letters[2], mark, mark, letters[2], letters[1], letters[0]}
		return binary.BigEndian.Uint64(texts[verb])
	}

	active, err := client.NewEndpoint()
	require.NoError(t, err)
	connecting := active.Connect(addr, cm.Params{PrivateData: text("Connect")})
	passive, err := ln.GetRequest(ctx)
	require.NoError(t, err)
	require.NoError(t, irp.WaitAll(ctx, passive.Accept(cm.Params{PrivateData: text("Accept")}), connecting))

	region, err := server.Alloc(256, cm.RemoteRead|cm.RemoteWrite|cm.RemoteAtomic)
	require.NoError(t, err)
	remote, read := region.Remote(), make([]byte, 64)
	copy(region.Bytes()[64:], text("Read"))
	var before [2]uint64
	b := active.NewBatch()
	b.Send(text("Send"))
	b.Write(text("Write"), remote.Slice(0, 64))
	b.Read(read, remote.Slice(64, 128))
	b.WriteImm(text("WriteImm"), remote.Slice(128, 192), word("immediate data", "IMM"))
	b.FetchAdd(remote.Slice(192, 200), word("FetchAdd", "ADD"), &before[0])
	b.CompareSwap(remote.Slice(200, 208), 0, word("CompareSwap", "CAS"), &before[1])
	require.NoError(t, irp.WaitAll(ctx, passive.Recv(make([]byte, 64)), passive.Recv(make([]byte, cm.ImmediateSize)), b.Post()))
	require.Contains(t, string(read), string(texts["Read"]))

	const large = 300 << 10 // Between registered memory, a device may move that much by itself.
	near, err := client.Alloc(large, cm.Local)
	require.NoError(t, err)
	far, err := server.Alloc(large, cm.RemoteRead|cm.RemoteWrite)
	require.NoError(t, err)
	copy(near.Bytes(), text("a large Write"))
	require.NoError(t, irp.WaitAll(ctx, active.Write(near.Bytes(), far.Remote()), active.Flush()))
	copy(far.Bytes(), text("a large Read"))
	require.NoError(t, active.Read(near.Bytes(), far.Remote()).Wait(ctx))
	return texts
}
