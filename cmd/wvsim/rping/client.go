package rping

import (
	"context"
	"errors"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
)

// Ping connects to a server, runs rounds of size bytes each, and disconnects. It
// returns the number that came back intact, with an error if that is not all of them.
func Ping(ctx context.Context, p *endpoint.Provider, addr string, rounds, size int) (done int, err error) {
	done, _, err = PingWithPath(ctx, p, addr, rounds, size)
	return done, err
}

// PingWithPath is Ping, and also returns the path at the end. The rounds start once that has settled.
func PingWithPath(ctx context.Context, p *endpoint.Provider, addr string, rounds, size int) (done int, path harness.Path, err error) {
	if err := checkSize(int64(size), MaxSize); err != nil {
		return 0, path, err
	}
	var c client
	if c.source, err = p.Alloc(size, cm.RemoteRead); err != nil {
		return 0, path, err
	}
	defer func() { err = errors.Join(err, c.source.Close()) }()
	if c.sink, err = p.Alloc(size, cm.RemoteWrite); err != nil {
		return 0, path, err
	}
	defer func() { err = errors.Join(err, c.sink.Close()) }()

	ep, err := p.NewEndpoint()
	if err != nil {
		return 0, path, err
	}
	defer ep.Free()
	c.messenger = newMessenger(ep)
	if err := ep.Connect(addr, cm.Params{PrivateData: []byte(mark), AllowDiscard: true}).Wait(ctx); err != nil {
		return 0, path, err
	}
	if IsRequest(ep.PrivateData()) {
		return 0, path, errors.New("the server only echoes, and does not speak rping's protocol")
	}
	harness.Settle(ctx, ep)
	for ; done < rounds; done++ {
		if err := timed(ctx, done, c.round); err != nil {
			return done, harness.PathOf(ep), err
		}
	}
	return done, harness.PathOf(ep), nil
}

type client struct {
	*messenger
	source, sink *endpoint.Region
}

func (c *client) round(ctx context.Context, round int) error {
	source, sink := c.source.Bytes(), c.sink.Bytes()
	fill(source, round)
	for i, b := range source {
		sink[i] = ^b // so that a byte which is not written shows
	}
	for _, r := range []*endpoint.Region{c.source, c.sink} {
		if err := c.send(ctx, advertise(r.Remote())); err != nil {
			return err
		}
		if _, err := c.receive(ctx); err != nil {
			return err
		}
	}
	return compare(sink, source)
}
