package main

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/endpointtest"
	"github.com/wv/wv/tests/testnet"
)

const testBlocks = 2048

// firstDisk has the id 1, which the tests' commands name.
func firstDisk(blocks int) *disk {
	d := newDisk(make([]byte, blocks*4096))
	d.id = 1
	return d
}

// rig is a target that must leak nothing, and a provider for its hosts.
type rig struct {
	*target
	hosts *endpoint.Provider
	addr  string
	stop  func()
}

func newRig(t *testing.T, driver cm.Driver, config endpoint.Config) rig {
	p := endpointtest.Open(t, driver, config)
	ln, err := p.Listen("127.0.0.1:0")
	require.NoError(t, err)
	r := rig{
		target: newTarget(p, testNQN, firstDisk(testBlocks), slog.New(slog.DiscardHandler)),
		hosts:  (&testnet.Net{Driver: driver, MayLose: true}).Provider(t, endpoint.Config{}),
		addr:   ln.Addr().String(),
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer ln.Close()
		assert.NoError(t, r.serve(ctx, ln))
	}()
	r.stop = func() {
		cancel()
		<-done
		assert.Empty(t, r.controllers)
	}
	t.Cleanup(r.stop)
	return r
}

func simRig(t *testing.T) rig {
	return newRig(t, endpointtest.Fabric(t, sim.Config{}), endpoint.Config{})
}

func (q *hostQueue) awaitEnd() {
	q.t.Helper()
	end := q.ep.NotifyDisconnect()
	require.NotErrorIs(q.t, end.Wait(testnet.Context(q.t)), context.DeadlineExceeded)
}

func TestWriteAndReadBack(t *testing.T) {
	for name, driver := range map[string]cm.Driver{"iwarp": iwarp.Driver{}, "sim": endpointtest.Fabric(t, sim.Config{})} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, driver, endpoint.Config{})
			_, io, _ := attach(t, r.hosts, r.addr, 0)
			io.writeAndReadBack(0x4f, pieces(testDepth-1, 1))
			io.writeAndReadBack(0x40, pieces(9, 2))

			want, got := pieces(1, 3)[0].bytes, make([]byte, 4096)
			a, err := io.transfer(testnet.Context(t), writeCommand(testBlocks-1, 1), 0x01, want)
			require.NoError(t, err)
			require.Zero(t, a.status)
			_, other, _ := attach(t, r.hosts, r.addr, 0)
			other.must(readCommand(testBlocks-1, 1), got)
			assert.Equal(t, want, got, "another host reads what came in a capsule")
		})
	}
}

func TestBadRequestsAreRejected(t *testing.T) {
	r := newRig(t, iwarp.Driver{}, endpoint.Config{MaxRegistered: 1 << 20})
	with := func(offset int, value uint16) []byte {
		b := queueRequest(0)
		le.PutUint16(b[offset:], value)
		return b
	}
	for _, c := range []struct {
		data   []byte
		reason byte
	}{
		{nil, 1}, {queueRequest(0)[:31], 1}, {with(0, 1), 2}, {with(2, 9), 3},
		{with(6, 0), 4}, {with(6, 128), 4}, {with(6, 0xffff), 4}, {with(4, 0), 5},
		{queueRequest(1), 6}, // whose buffers pass MaxRegistered
	} {
		_, err := r.hosts.Dial(testnet.Context(t), r.addr, cm.Params{PrivateData: c.data})
		var reject *cm.RejectError
		require.ErrorAs(t, err, &reject)
		assert.Equal(t, []byte{0, 0, c.reason, 0}, reject.Data)
	}
}

func TestConnectIsChecked(t *testing.T) {
	r := simRig(t)
	admin, io, id := attach(t, r.hosts, r.addr, 0)
	newAdmin, newIO, secondIO := dialQueue(t, r.hosts, r.addr, 0), dialQueue(t, r.hosts, r.addr, 2), dialQueue(t, r.hosts, r.addr, 1)
	changed := func(offset int) []byte {
		b := connectPayload(id)
		b[offset]++
		return b
	}
	for name, c := range map[string]struct {
		queue   *hostQueue
		command command
		data    []byte
		status  status
		result  uint64
	}{
		"I/O before it":       {newIO, readCommand(0, 1), make([]byte, 4096), 0x400c, 0},
		"twice":               {admin, connectCommand(0, 0), connectPayload(0xffff), 0x400c, 0},
		"a queue in use":      {secondIO, connectCommand(1, 0), connectPayload(id), 0x400c, 0},
		"short data":          {newIO, connectCommand(2, 0), connectPayload(id)[:1023], 0x400f, 0},
		"another format":      {newIO, newCommand(0x7f, 1, 2<<16|1, testDepth-1), connectPayload(id), 0x4180, 0},
		"another queue":       {newIO, connectCommand(3, 0), connectPayload(id), 0x4182, 42},
		"another depth":       {newIO, newCommand(0x7f, 1, 2<<16, testDepth), connectPayload(id), 0x4182, 44},
		"another subsystem":   {newIO, connectCommand(2, 0), changed(256), 0x4182, 0x10100},
		"another controller":  {newIO, connectCommand(2, 0), changed(16), 0x4182, 0x10010},
		"a chosen controller": {newAdmin, connectCommand(0, 0), connectPayload(id), 0x4182, 0x10010},
		"another host's id":   {newIO, connectCommand(2, 0), changed(0), 0x4182, 0x10200},
		"another host's name": {newIO, connectCommand(2, 0), changed(512), 0x4182, 0x10200},
	} {
		a := c.queue.do(c.command, c.data)
		assert.Equal(t, c.status, a.status, name)
		assert.Equal(t, c.result, a.result, name)
	}
	newIO.must(connectCommand(2, 0), connectPayload(id))
	admin.must(newCommand(0x7f, 0, 0, 0x14, 0), nil)
	assert.EqualValues(t, 0x400c, io.do(readCommand(0, 1), make([]byte, 4096)).status, "the controller is disabled")
}

func TestBadCommandsGetTheirStatusAndChangeNothing(t *testing.T) {
	r := simRig(t)
	admin, io, _ := attach(t, r.hosts, r.addr, 0)
	for name, c := range map[string]struct {
		queue   *hostQueue
		command command
		length  int
		want    status
	}{
		"unknown opcode":     {io, newCommand(0x7d, 1), 0, 0x4001},
		"property on I/O":    {io, newCommand(0x7f, 4, 0, 8), 0, 0x4001},
		"another namespace":  {io, newCommand(1, 2), 4096, 0x400b},
		"past the end":       {io, writeCommand(testBlocks-1, 2), 8192, 0x4080},
		"a block that wraps": {io, newCommand(1, 1, 0xffffffff, 0xffffffff, 1), 8192, 0x4080},
		"too little data":    {io, writeCommand(0, 2), 4096, 0x400f},
		"too much room":      {io, readCommand(0, 1), 8192, 0x400f},
		"unknown admin":      {admin, newCommand(0xc2, 0), 4096, 0x4001},
		"unknown property":   {admin, newCommand(0x7f, 4, 0, 0x40), 0, 0x4002},
		"read-only property": {admin, newCommand(0x7f, 0, 0, 0x1c), 0, 0x4002},
		"unknown feature":    {admin, newCommand(9, 0, 0x55), 0, 0x4002},
		"unknown log":        {admin, newCommand(2, 0, 0x55), 4, 0x4109},
		"short identify":     {admin, newCommand(6, 0, 1), 512, 0x400f},
		"unknown identify":   {admin, newCommand(6, 0, 6), 4096, 0x4002},
	} {
		data := bytes.Repeat([]byte{0xee}, c.length)
		assert.Equal(t, c.want, c.queue.do(c.command, data).status, name)
		assert.Equal(t, c.length, bytes.Count(data, []byte{0xee}), name)
	}

	fused := writeCommand(0, 1)
	fused[1] |= 1
	for name, c := range map[string]struct {
		command command
		want    status
	}{
		"fused":                 {fused, 0x4002},
		"unknown descriptor":    {describe(writeCommand(0, 1), 0x20, cm.Remote{Len: 4096}), 0x4011},
		"over 1 MiB":            {describe(writeCommand(0, 257), 0x40, cm.Remote{Len: 257 * 4096}), 0x400f},
		"an address that wraps": {describe(writeCommand(0, 1), 0x40, cm.Remote{Addr: 1<<64 - 1, Len: 4096}), 0x4002},
		"data for a Flush":      {describe(newCommand(0, 1), 0x40, cm.Remote{Len: 4096}), 0x400f},
		"a Read into a capsule": {describe(readCommand(0, 1), 0x01, cm.Remote{Len: 4096}), 0x4011},
		"past the capsule":      {describe(writeCommand(0, 1), 0x01, cm.Remote{Addr: 1, Len: 4096}), 0x400f},
		"a wild offset":         {describe(writeCommand(0, 1), 0x01, cm.Remote{Addr: 1<<64 - 1, Len: 4096}), 0x4016},
	} {
		a, err := io.exchange(testnet.Context(t), c.command, bytes.Repeat([]byte{0xee}, 4096))
		require.NoError(t, err, name)
		assert.Equal(t, c.want, a.status, name)
	}
	io.must(newCommand(0, 1), nil)
	r.stop()
	assert.NotContains(t, string(r.disk.bytes), "\xee")
}

func TestABrokenCapsuleEndsOnlyItsQueue(t *testing.T) {
	r := simRig(t)
	_, bystander, _ := attach(t, r.hosts, r.addr, 0)
	noSuchKey := describe(writeCommand(0, 1), 0x4f, cm.Remote{Len: 4096, Key: 1})
	for _, capsule := range [][]byte{nil, noSuchKey[:63], noSuchKey[:], slices.Concat(noSuchKey[:], make([]byte, 4097))} {
		admin, io, _ := attach(t, r.hosts, r.addr, 0)
		io.ep.Send(capsule)
		io.awaitEnd()
		admin.must(newCommand(0x18, 0), nil)
	}
	bystander.writeAndReadBack(0x4f, pieces(2, 1))
}

func TestAControllerEndsWithItsAdminQueue(t *testing.T) {
	r := simRig(t)
	admin, io, id := attach(t, r.hosts, r.addr, 0)
	admin.ep.Free()
	io.awaitEnd()
	assert.EqualValues(t, 0x4182, dialQueue(t, r.hosts, r.addr, 1).do(connectCommand(1, 0), connectPayload(id)).status)
}

func TestSilentHostsAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := simRig(t)
		mute := dialQueue(t, r.hosts, r.addr, 1)
		_, untimed, _ := attach(t, r.hosts, r.addr, 0)
		admin, io, _ := attach(t, r.hosts, r.addr, 5000)
		event := newCommand(0x0c, 0)
		admin.ep.Send(event[:]) // An answer would upset the next command.
		for range 10 {
			time.Sleep(9 * time.Second)
			admin.must(newCommand(0x18, 0), nil)
		}
		assert.Equal(t, endpoint.Disconnected, mute.ep.State())
		start := time.Now()
		io.awaitEnd()
		assert.InDelta(t, 10, time.Since(start).Seconds(), 0.5)
		untimed.must(newCommand(0, 1), nil)
	})
}

func TestStoppingWithCommandsInFlight(t *testing.T) {
	r := newRig(t, iwarp.Driver{}, endpoint.Config{})
	admin, io, _ := attach(t, r.hosts, r.addr, 0)
	region, err := r.hosts.Alloc(1<<20, cm.RemoteRead|cm.RemoteWrite)
	require.NoError(t, err)
	first := io.ep.Recv(make([]byte, 16))
	for i := range testDepth - 1 {
		c := describe(newCommand(byte(1+i%2), 1, 0, 0, 255), 0x40, region.Remote())
		io.ep.Send(c[:])
	}
	require.NoError(t, first.Wait(testnet.Context(t)))
	r.stop()
	assert.Zero(t, r.provider.Stats().Alive)
	assert.NoError(t, r.provider.Close())
	admin.awaitEnd()
	io.awaitEnd()
}
