//go:build rdma && linux && cgo

package rdmacm

import (
	"context"
	"net/netip"
	"sync"
)

// semaphore bounds calls into C, each of which may hold a thread.
type semaphore chan struct{}

func (s semaphore) do(ctx context.Context, call func() error) error {
	select {
	case s <- struct{}{}:
		defer func() { <-s }()
		return call()
	case <-ctx.Done():
		return ctx.Err()
	}
}

const (
	maxConnectsToOne = 8
	maxConnectsToAll = 2048
)

// tcpConnects bounds the calls in which siw waits for a peer, so that a dead one takes few threads.
type tcpConnects struct {
	all semaphore

	mu    sync.Mutex
	peers map[netip.AddrPort]*peerConnects
}

type peerConnects struct {
	semaphore
	users int
}

func newTCPConnects() *tcpConnects {
	return &tcpConnects{all: make(semaphore, maxConnectsToAll), peers: make(map[netip.AddrPort]*peerConnects)}
}

func (c *tcpConnects) do(ctx context.Context, to netip.AddrPort, call func() error) error {
	peer := c.count(to, 1)
	defer c.count(to, -1)
	return peer.do(ctx, func() error { return c.all.do(ctx, call) })
}

func (c *tcpConnects) count(to netip.AddrPort, delta int) semaphore {
	c.mu.Lock()
	defer c.mu.Unlock()
	peer := c.peers[to]
	if peer == nil {
		peer = &peerConnects{semaphore: make(semaphore, maxConnectsToOne)}
		c.peers[to] = peer
	}
	peer.users += delta
	if peer.users == 0 {
		delete(c.peers, to)
	}
	return peer.semaphore
}
