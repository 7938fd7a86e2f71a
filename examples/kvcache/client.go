package main

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// Client calls the nodes, from any number of goroutines. It has no connections to keep or to mend,
// since the provider keeps a link to each node.
type Client struct {
	Provider *endpoint.Provider
	// Nodes has at least one address. All clients must spell them alike, in any order.
	Nodes []string
}

// Buffer is the bytes of a region from offset Low up to High. It belongs to a call until that returns.
type Buffer struct {
	Region    *endpoint.Region
	Low, High int
}

// Bytes returns the memory.
func (b Buffer) Bytes() []byte { return b.Region.Bytes()[b.Low:b.High] }

// Put stores the value. If it fails, the key has either the old value or the whole new one.
func (c Client) Put(ctx context.Context, key string, value Buffer) error {
	_, err := c.call(ctx, opPut, key, value)
	return err
}

// Get copies the key's value to the start of room, and returns its length.
func (c Client) Get(ctx context.Context, key string, room Buffer) (int, error) {
	return c.call(ctx, opGet, key, room)
}

// home returns the key's node, which is the one whose hash with the key is highest. So a node that
// joins or leaves the list moves only its own keys. No other node stands in while it is away, since
// that one would be left with values that are out of date.
func (c Client) home(key string) (node string) {
	var highest uint64
	for _, n := range c.Nodes {
		sum := sha256.Sum256([]byte(n + " " + key))
		if score := binary.BigEndian.Uint64(sum[:]); score >= highest {
			node, highest = n, score
		}
	}
	return node
}

// call tries again for as long as the node is restarting or busy. That is safe, since a request that
// was refused has had no effect.
func (c Client) call(ctx context.Context, op op, key string, b Buffer) (int, error) {
	if len(key) > maxKey {
		return 0, fmt.Errorf("the key has %d bytes, and the most is %d", len(key), maxKey)
	}
	if b.Low == b.High {
		return 0, ErrSize
	}
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		n, err := c.try(ctx, op, key, b)
		if !errors.Is(err, cm.ErrRefused) {
			return n, err
		}
		select {
		case <-time.After(pause + rand.N(pause)):
		case <-ctx.Done():
			return 0, fmt.Errorf("%w, after %w", ctx.Err(), err)
		}
	}
}

func (c Client) try(ctx context.Context, op op, key string, b Buffer) (int, error) {
	ep, err := c.Provider.NewEndpoint()
	if err != nil {
		return 0, err
	}
	defer ep.Free() // This also ends the grant, so that a node which is late can't touch the buffer.

	right := cm.RemoteWrite
	if op == opPut {
		right = cm.RemoteRead
	}
	grant, err := b.Region.Grant(ep, b.Low, b.High, right)
	if err != nil {
		return 0, err
	}
	answer := make([]byte, replySize)
	received := ep.Recv(answer)
	connected := ep.Connect(c.home(key), handshake(request{op, grant.Remote(), key}.marshal()))
	if err := irp.WaitAll(ctx, connected, received); err != nil {
		return 0, err
	}
	return parseReply(answer[:received.N()], b.High-b.Low)
}
