//go:build rdma && linux && cgo

package rdmacm

// This file bounds the dialers' calls into C, each of which may hold a thread.

import (
	"context"
	"net/netip"
	"sync"

	"golang.org/x/sync/semaphore"
)

// holding makes the call while it holds a unit of s, unless ctx ends first.
func holding(ctx context.Context, s *semaphore.Weighted, call func() error) error {
	if err := s.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.Release(1)
	return call()
}

const (
	maxConnectsToOne = 8
	maxConnectsToAll = 2048
)

// tcpConnects bounds the calls in which siw waits for a peer, so that a dead one takes few threads.
type tcpConnects struct {
	all *semaphore.Weighted

	mu    sync.Mutex
	peers map[netip.AddrPort]*peerConnects
}

type peerConnects struct {
	calls *semaphore.Weighted
	users int
}

func newTCPConnects() *tcpConnects {
	return &tcpConnects{all: semaphore.NewWeighted(maxConnectsToAll), peers: make(map[netip.AddrPort]*peerConnects)}
}

func (c *tcpConnects) do(ctx context.Context, to netip.AddrPort, call func() error) error {
	peer := c.count(to, 1)
	defer c.count(to, -1)
	return holding(ctx, peer, func() error { return holding(ctx, c.all, call) })
}

func (c *tcpConnects) count(to netip.AddrPort, delta int) *semaphore.Weighted {
	c.mu.Lock()
	defer c.mu.Unlock()
	peer := c.peers[to]
	if peer == nil {
		peer = &peerConnects{calls: semaphore.NewWeighted(maxConnectsToOne)}
		c.peers[to] = peer
	}
	peer.users += delta
	if peer.users == 0 {
		delete(c.peers, to)
	}
	return peer.calls
}
