package main

import (
	"bytes"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

func FuzzRequest(f *testing.F) {
	f.Add(queueRequest(0))
	f.Add(append(queueRequest(8), make([]byte, 24)...))
	f.Fuzz(func(t *testing.T, b []byte) {
		if r, reason := parseRequest(b); reason == accepted {
			require.True(t, r.id <= maxIOQueues && r.depth >= 2 && r.depth <= maxDepth, "%+v", r)
		}
	})
}

// FuzzCapsule gives a capsule to an admin or I/O queue, before or after its Connect.
func FuzzCapsule(f *testing.F) {
	block := cm.Remote{Len: 4096, Key: 1}
	for state := range byte(4) {
		add := func(c command, following ...byte) { f.Add(state, slices.Concat(c[:], following)) }
		add(describe(connectCommand(uint16(state&1), 5000), 0x01, cm.Remote{Len: 1024}), connectPayload(0xffff)...)
		add(describe(connectCommand(uint16(state&1), 0), 0x01, cm.Remote{Len: 1024}), connectPayload(1)...)
		add(describe(writeCommand(3, 1), 0x4f, block))
		add(describe(readCommand(3, 1), 0x40, block))
		add(describe(newCommand(2, 0, 1023<<16|2), 0x4f, block))
		add(newCommand(0x7f, 4, 1, 0))
		for what := range uint32(4) {
			add(describe(newCommand(6, 1, what), 0x4f, block))
		}
	}
	f.Fuzz(func(t *testing.T, state byte, capsule []byte) {
		const stale, room = "left by an earlier command", 2 * blockSize
		if len(capsule) < commandSize {
			return
		}
		c := command(capsule)
		d, s := c.descriptor(capsule[commandSize:], room)
		if s != success {
			require.Zero(t, d)
			return
		}
		data := d.inCapsule
		if d.remote.Len > 0 {
			data = bytes.Repeat([]byte(stale), room/len(stale)+1)[:d.remote.Len]
		}
		require.LessOrEqual(t, len(data), room)

		target := newTarget(nil, testNQN, firstDisk(4), slog.New(slog.DiscardHandler))
		ctrl := target.newController(host{}, time.Minute)
		ctrl.config.Store(1)
		q := &queue{request: request{uint16(state & 1), testDepth}, target: target, silence: time.NewTimer(time.Hour)}
		defer q.silence.Stop()
		connected := state&2 != 0
		if connected {
			q.controller.Store(ctrl)
		}
		_, s = q.execute(&c, data)
		if s == success && c.direction() == toHost {
			require.True(t, connected)
			require.NotContains(t, string(data), stale)
		}
		if s != success || !connected || q.id == 0 || c.opcode() != opWrite {
			require.Equal(t, len(target.disk.bytes), bytes.Count(target.disk.bytes, []byte{0}), "the disk has changed")
		}
	})
}
