package main

// The tests' host writes out its numbers, and takes none from the target's code. It also
// works with Linux's own target.

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

const (
	testNQN   = "nqn.2014-08.org.example:test"
	testDepth = 32
)

// newCommand has an empty descriptor. words are CDW10 and those after it.
func newCommand(opcode byte, namespace uint32, words ...uint32) command {
	c := command{0: opcode, 1: 0x40, 39: 0x40}
	le.PutUint32(c[4:], namespace)
	for i, word := range words {
		le.PutUint32(c[40+4*i:], word)
	}
	return c
}

func describe(c command, kind byte, r cm.Remote) command {
	le.PutUint64(c[24:], r.Addr)
	le.PutUint32(c[32:], uint32(r.Len))
	if kind != 0x01 {
		le.PutUint32(c[35:], r.Key)
	}
	c[39] = kind
	return c
}

func inNamespace(id uint32, c command) command {
	le.PutUint32(c[4:], id)
	return c
}

func writeCommand(block, count uint32) command { return newCommand(1, 1, block, 0, count-1) }
func readCommand(block, count uint32) command  { return newCommand(2, 1, block, 0, count-1) }

func connectCommand(queue uint16, keepAliveMillis uint32) command {
	return newCommand(0x7f, 1, uint32(queue)<<16, testDepth-1, keepAliveMillis)
}

func connectPayload(controller uint16) []byte {
	b := make([]byte, 1024)
	copy(b, "a host's 16 byte")
	le.PutUint16(b[16:], controller)
	copy(b[256:], testNQN)
	copy(b[512:], "nqn.2014-08.org.example:host")
	return b
}

func queueRequest(queue uint16) []byte {
	b := make([]byte, 32)
	le.PutUint16(b[2:], queue)
	le.PutUint16(b[4:], testDepth)
	le.PutUint16(b[6:], testDepth-1)
	return b
}

// hostQueue is the host's end of a queue. Up to testDepth-1 goroutines may use it at once.
type hostQueue struct {
	t  *testing.T
	p  *endpoint.Provider
	ep *endpoint.Endpoint

	namespace uint32 // of an I/O queue that attach has made

	mu      sync.Mutex
	lastID  uint16
	waiting map[uint16]chan answer
}

type answer struct {
	result uint64
	status status
	info   cm.MessageInfo
}

func dialQueue(t *testing.T, p *endpoint.Provider, addr string, queue uint16) *hostQueue {
	ep, err := p.Dial(testnet.Context(t), addr, cm.Params{PrivateData: queueRequest(queue), AllowDiscard: true})
	require.NoError(t, err)
	t.Cleanup(ep.Free)
	return &hostQueue{t: t, p: p, ep: ep, waiting: map[uint16]chan answer{}}
}

// exchange sends one capsule and waits for its completion. Each call also receives one
// completion, which may be another call's.
func (q *hostQueue) exchange(ctx context.Context, c command, following []byte) (answer, error) {
	mine := make(chan answer, 1)
	q.mu.Lock()
	q.lastID++
	le.PutUint16(c[2:], q.lastID)
	q.waiting[q.lastID] = mine
	q.mu.Unlock()

	var a answer
	b := make([]byte, 16)
	if err := irp.WaitAll(ctx, q.ep.RecvInfo(b, &a.info), q.ep.Send(append(c[:], following...))); err != nil {
		return a, err
	}
	a.result, a.status = le.Uint64(b), status(le.Uint16(b[14:])>>1)
	id := le.Uint16(b[12:])
	q.mu.Lock()
	owner := q.waiting[id]
	delete(q.waiting, id)
	q.mu.Unlock()
	if owner == nil {
		return a, fmt.Errorf("command %d is not in flight", id)
	}
	owner <- a
	select {
	case a = <-mine:
		return a, nil
	case <-ctx.Done():
		return a, ctx.Err()
	}
}

// transfer does a command whose data has a descriptor of that kind. A key is a grant with only
// the right that the command needs, which the completion must end if the kind is 0x4f, and only then.
func (q *hostQueue) transfer(ctx context.Context, c command, kind byte, data []byte) (answer, error) {
	if len(data) == 0 {
		return q.exchange(ctx, c, nil)
	} else if kind == 0x01 {
		return q.exchange(ctx, describe(c, kind, cm.Remote{Len: uint64(len(data))}), data)
	}
	region, err := q.p.Register(data, cm.Local)
	if err != nil {
		return answer{}, err
	}
	defer region.Close()
	access := cm.RemoteWrite
	if c[0]&1 != 0 {
		access = cm.RemoteRead
	}
	grant, err := region.Grant(q.ep, 0, len(data), access)
	if err != nil {
		return answer{}, err
	}
	var want cm.MessageInfo
	if kind == 0x4f {
		want = cm.MessageInfo{Invalidated: true, Key: grant.Remote().Key}
	}
	a, err := q.exchange(ctx, describe(c, kind, grant.Remote()), nil)
	if err == nil && a.info != want {
		err = fmt.Errorf("the completion came with %+v, want %+v", a.info, want)
	}
	return a, err
}

func (q *hostQueue) do(c command, data []byte) answer {
	q.t.Helper()
	a, err := q.transfer(testnet.Context(q.t), c, 0x4f, data)
	require.NoError(q.t, err)
	return a
}

func (q *hostQueue) must(c command, data []byte) uint64 {
	q.t.Helper()
	a := q.do(c, data)
	require.Zero(q.t, a.status, "status %#x", a.status)
	return a.result
}

// attach returns the admin queue and first I/O queue of a new controller.
func attach(t *testing.T, p *endpoint.Provider, addr string, keepAliveMillis uint32) (admin, io *hostQueue, id uint16) {
	admin = dialQueue(t, p, addr, 0)
	id = uint16(admin.must(connectCommand(0, keepAliveMillis), connectPayload(0xffff)))
	admin.must(newCommand(0x7f, 0, 0, 0x14, 0x460001), nil) // enable it
	require.EqualValues(t, 1, admin.must(newCommand(0x7f, 4, 0, 0x1c), nil), "it is ready")
	io = dialQueue(t, p, addr, 1)
	io.must(connectCommand(1, 0), connectPayload(id))
	active := make([]byte, 4096)
	admin.must(newCommand(6, 0, 2), active)
	io.namespace = le.Uint32(active)
	return admin, io, id
}

// piece is a range of the disk, and what a test writes there.
type piece struct {
	block uint32
	bytes []byte
}

func (p piece) count() uint32 { return uint32(len(p.bytes) / 4096) }

// pieces returns n that follow each other, with sizes that double from 4 KiB to 1 MiB and start again.
func pieces(n int, seed byte) (list []piece) {
	random, block := rand.NewChaCha8([32]byte{seed}), uint32(0)
	for i := range n {
		p := piece{block, make([]byte, 4096<<(i%9))}
		_, _ = random.Read(p.bytes)
		list, block = append(list, p), block+p.count()
	}
	return list
}

// writeAndReadBack writes all the pieces at once, and then reads them all at once.
func (q *hostQueue) writeAndReadBack(kind byte, list []piece) {
	for _, command := range []func(block, count uint32) command{writeCommand, readCommand} {
		group, ctx := errgroup.WithContext(testnet.Context(q.t))
		for _, p := range list {
			group.Go(func() error {
				c, data := inNamespace(q.namespace, command(p.block, p.count())), p.bytes
				if c[0] == 2 {
					data = make([]byte, len(data))
				}
				a, err := q.transfer(ctx, c, kind, data)
				if same := bytes.Equal(data, p.bytes); err == nil && (a.status != 0 || !same) {
					err = fmt.Errorf("opcode %d at block %d: status %#x, same bytes %v", c[0], p.block, a.status, same)
				}
				return err
			})
		}
		require.NoError(q.t, group.Wait())
	}
}
