package endpoint_test

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func hasAtomics(l cm.Limits) bool { return l.Atomics }

func TestSimWriteImm(t *testing.T) {
	onSimPair(t, func(t *testing.T, c testnet.Pair) {
		for size, imm := range map[int]uint64{0: 0, 3: 0x01020304, 100_001: c.Client.Limits().MaxImmediate} {
			memory, data, message := make([]byte, size+1), pattern(size, 1), make([]byte, 100)
			remote := register(t, c.Server, memory, cm.RemoteWrite).Remote()
			var info cm.MessageInfo
			in := c.Passive.RecvInfo(message, &info)
			out := post(c.Active, func(b *endpoint.Batch) { b.WriteImm(data, remote, imm) })
			succeed(t, in)
			same(t, data, memory[:size])
			same(t, binary.BigEndian.AppendUint64(nil, imm), message[:in.N()])
			assert.Equal(t, cm.MessageInfo{Immediate: true}, info)
			succeed(t, out)
			assert.Equal(t, size, out.N())
		}
	})
}

func TestSimPoolTellsWhatAMessageHasDone(t *testing.T) {
	onSimPair(t, func(t *testing.T, c testnet.Pair) {
		pool, err := c.Server.NewRecvPool(8, 16)
		require.NoError(t, err)
		active, connect := call(t, c.Client, c.Listener)
		passive := getRequest(t, c.Listener)
		require.NoError(t, passive.RecvFrom(pool))
		succeed(t, passive.Accept(noData), connect)
		remote := grant(t, register(t, c.Server, make([]byte, 8), cm.Local), passive, 0, 8, cm.RemoteWrite).Remote()
		tell(t, passive, active)
		succeed(t, post(active, func(b *endpoint.Batch) {
			b.WriteImm([]byte("data"), remote, 7)
			b.SendInvalidate(remote.Key, []byte("done"))
			b.Send([]byte("plain"))
		}))
		for _, want := range []endpoint.Message{
			{Bytes: []byte{7: 7}, Info: cm.MessageInfo{Immediate: true}},
			{Bytes: []byte("done"), Info: cm.MessageInfo{Invalidated: true, Key: remote.Key}},
			{Bytes: []byte("plain")},
		} {
			got, err := pool.Next(testnet.Context(t))
			require.NoError(t, err)
			assert.Equal(t, want, endpoint.Message{Bytes: got.Bytes, Info: got.Info})
			require.NoError(t, got.Release())
		}
		assert.Zero(t, c.Server.Stats().Grants)
	})
}

func TestSimAtomics(t *testing.T) {
	onSimPair(t, func(t *testing.T, c testnet.Pair) {
		memory := make([]byte, 24)
		word := register(t, c.Server, memory, cm.RemoteAtomic|cm.RemoteWrite).Remote().Slice(8, 16)
		require.ErrorIs(t, post(c.Active, func(b *endpoint.Batch) { b.FetchAdd(word.Slice(0, 7), 1, nil) }).Err(), cm.ErrAccess)
		var old [5]uint64
		req := post(c.Active, func(b *endpoint.Batch) {
			b.Write(binary.NativeEndian.AppendUint64(nil, 1<<32-1), word)
			b.FetchAdd(word, 1, &old[0])
			b.CompareSwap(word, 0, 9, &old[1])
			b.CompareSwap(word, 1<<32, 5, &old[2])
			b.FetchAdd(word, math.MaxUint64, nil)
			b.FetchAdd(word, 0, &old[3])
		})
		succeed(t, req)
		assert.Equal(t, [5]uint64{1<<32 - 1, 1 << 32, 1 << 32, 4}, old)
		tell(t, c.Active, c.Passive)
		same(t, append(binary.NativeEndian.AppendUint64(make([]byte, 8), 4), make([]byte, 8)...), memory)
	})
}

func TestNetCounterGivesEachValueOnce(t *testing.T) {
	eachThat(t, hasAtomics, func(t *testing.T, c testnet.Pair) {
		connections, each := 16, 500
		if c.Server.Limits().Network == "rdmacm" {
			connections, each = 4, 100 // It is emulated.
		}
		countWith(t, c, connections, each)
	})
}

func countWith(t testing.TB, c testnet.Pair, connections, each int) {
	region, err := c.Server.Alloc(8, cm.RemoteAtomic)
	require.NoError(t, err)
	values := make([]uint64, connections*each)
	var wg sync.WaitGroup
	for own := range slices.Chunk(values, each) {
		ep, _ := testnet.Connect(t, c.Client, c.Listener)
		wg.Go(func() {
			b := ep.NewBatch()
			for some := range slices.Chunk(own, 50) {
				for i := range some {
					b.FetchAdd(region.Remote(), 1, &some[i])
				}
				assert.NoError(t, b.Post().Wait(testnet.Context(t)))
			}
			assert.True(t, slices.IsSorted(own))
		})
	}
	wg.Wait()
	slices.Sort(values)
	for i, v := range values {
		if v != uint64(i) {
			t.Fatalf("value number %d is %d", i, v)
		}
	}
}

// BenchmarkCounter has 64 connections add to one counter 10,000 times each, and checks the values.
func BenchmarkCounter(b *testing.B) {
	for _, transport := range testnet.Transports {
		b.Run(transport.Name, func(b *testing.B) {
			for b.Loop() {
				countWith(b, transport.Net(b).Pair(b), 64, 10_000)
			}
		})
	}
}

// BenchmarkGrants makes 100,000 grants on one endpoint, and then ends them.
func BenchmarkGrants(b *testing.B) {
	for _, transport := range testnet.Transports {
		b.Run(transport.Name, func(b *testing.B) {
			c, grants := transport.Net(b).Pair(b), make([]*endpoint.Grant, 100_000)
			region, err := c.Server.Alloc(len(grants), cm.Local)
			for b.Loop() {
				for i := 0; i < len(grants) && err == nil; i++ {
					grants[i], err = region.Grant(c.Passive, i, i+1, cm.RemoteRead)
				}
				for i := 0; i < len(grants) && err == nil; i++ {
					err = grants[i].Close()
				}
			}
			require.NoError(b, err)
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(grants)), "ns/grant")
		})
	}
}

// lacking is a transport without the optional verbs, but for a little immediate data.
type lacking struct {
	cm.Transport
	cm.Driver
	maxImmediate uint64
}

func (l lacking) Open(options cm.Options) (_ cm.Transport, err error) {
	l.Transport, err = l.Driver.Open(options)
	return l, err
}

func (l lacking) Limits() cm.Limits {
	limits := l.Transport.Limits()
	limits.Grants, limits.Atomics, limits.SendInvalidate, limits.MaxImmediate = false, false, false, l.maxImmediate
	return limits
}

func TestSimVerbThatTheTransportLacksStartsNothing(t *testing.T) {
	for maxImmediate, tooLarge := range map[uint64]error{0: errors.ErrUnsupported, 6: cm.ErrLimit} {
		n := testnet.Transports[0].Net(t)
		n.Driver = lacking{Driver: n.Driver, maxImmediate: maxImmediate}
		c, memory := n.Pair(t), make([]byte, 8)
		region := register(t, c.Server, memory, cm.RemoteWrite)
		_, err := c.Server.Register(memory, cm.RemoteAtomic)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		_, err = region.Grant(c.Passive, 0, 8, cm.RemoteRead)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		refusal := func(add func(*endpoint.Batch)) error {
			err := post(c.Active, func(b *endpoint.Batch) {
				b.Write([]byte{1}, region.Remote())
				add(b)
			}).Err()
			assert.ErrorContains(t, err, "piece 2")
			return err
		}
		assert.ErrorIs(t, refusal(func(b *endpoint.Batch) { b.FetchAdd(region.Remote(), 1, nil) }), errors.ErrUnsupported)
		assert.ErrorIs(t, refusal(func(b *endpoint.Batch) { b.SendInvalidate(1) }), errors.ErrUnsupported)
		assert.ErrorIs(t, refusal(func(b *endpoint.Batch) { b.WriteImm(nil, region.Remote(), 7) }), tooLarge)
		tell(t, c.Active, c.Passive)
		assert.Zero(t, memory[0])
	}
}

// Go packs allocations of under 16 bytes together, at any address that their size allows.
func TestSimAllocOfAnySizeSuitsAtomics(t *testing.T) {
	p := testnet.Transports[0].Net(t).Provider(t, defaults)
	for i := range 1000 {
		_, err := p.Alloc(1+i%3, cm.Local)
		require.NoError(t, err)
		_, err = p.Alloc(8+i%8, cm.RemoteAtomic)
		require.NoError(t, err)
	}
}
