package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// call has the server write the result for a name to room, and returns the part that it has filled.
func call(ctx context.Context, p *endpoint.Provider, addr, name string, room *endpoint.Region) ([]byte, error) {
	ep, err := p.NewEndpoint()
	if err != nil {
		return nil, err
	}
	defer ep.Free() // This ends the grant too.

	grant, err := room.Grant(ep, 0, len(room.Bytes()), cm.RemoteWrite)
	if err != nil {
		return nil, err
	}
	request, _ := grant.Remote().MarshalBinary() // never fails
	request = append(request, name...)

	reply := make([]byte, 8)
	received := ep.Recv(reply)
	connected := ep.Connect(addr, cm.Params{PrivateData: request, AllowDiscard: true})
	if err := irp.WaitAll(ctx, connected, received); err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint64(reply)
	if length > uint64(len(room.Bytes())) {
		return nil, fmt.Errorf("the result has %d bytes, which is more than the room for it", length)
	}
	return room.Bytes()[:length], nil
}

// retry repeats a call for as long as it is refused, and ctx has not ended.
func retry(ctx context.Context, try func() error) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := try()
		if !errors.Is(err, cm.ErrRefused) {
			return err
		}
		select {
		case <-time.After(pause + rand.N(pause)):
		case <-ctx.Done():
			return fmt.Errorf("%w, after %w", ctx.Err(), err)
		}
	}
}
