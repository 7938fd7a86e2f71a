package main

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// answer serves one call, with the result of work.
func answer(ep *endpoint.Endpoint, work func(ctx context.Context, name string) ([]byte, error)) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	ep.NotifyDisconnect().OnComplete(func(error) { cancel() }) // The caller has given up.

	request := ep.PrivateData()
	var room cm.Remote
	if err := room.UnmarshalBinary(request[:min(len(request), cm.RemoteSize)]); err != nil {
		return ep.Reject([]byte("the request has no grant"))
	}
	if err := ep.Accept(cm.Params{AllowDiscard: true}).Wait(ctx); err != nil {
		return err
	}
	result, err := work(ctx, string(request[cm.RemoteSize:]))
	if err != nil {
		return err
	}

	reply := ep.NewBatch()
	if uint64(len(result)) <= room.Len {
		reply.Write(result, room)
	}
	reply.Send(binary.BigEndian.AppendUint64(nil, uint64(len(result))))
	return reply.Post().Wait(ctx)
}

// serve handles each endpoint on a goroutine until stopping ends. It then drains and closes the provider.
func serve(stopping context.Context, p *endpoint.Provider, ln *endpoint.Listener, handle func(*endpoint.Endpoint) error) error {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	for {
		ep, err := ln.GetRequest(stopping)
		if err != nil {
			if stopping.Err() != nil {
				err = nil
			}
			drain, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			return errors.Join(err, p.Shutdown(drain))
		}
		handlers.Go(func() {
			defer ep.Free()
			if err := handle(ep); err != nil {
				slog.Debug("a connection has ended early", "err", err)
			}
		})
	}
}
