package main

import (
	"bytes"
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// These are the page's other ways to make a call.

func smallCall(ctx context.Context, p *endpoint.Provider, addr string, request []byte) ([]byte, error) {
	ep, err := p.Dial(ctx, addr, cm.Params{PrivateData: request})
	if err != nil {
		return nil, err
	}
	defer ep.Free()
	return ep.PrivateData(), nil
}

func smallAnswer(ep *endpoint.Endpoint) error {
	reply := bytes.ToUpper(ep.PrivateData())
	return ep.Accept(cm.Params{PrivateData: reply}).Wait(context.Background())
}

func TestTheAcceptCarriesASmallReply(t *testing.T) {
	s := start(t, smallAnswer)
	for _, size := range []int{1, 508} {
		reply, err := smallCall(testnet.Context(t), s.client, s.addr, bytes.Repeat([]byte("a"), size))
		require.NoError(t, err)
		assert.Equal(t, bytes.Repeat([]byte("A"), size), reply)
	}
	s.drain(t)
}

// session echoes messages until the client ends the connection. An empty message asks it to do that.
func session(stopping context.Context, ep *endpoint.Endpoint) error {
	ctx := context.Background() // The end of Shutdown ends every wait.
	if err := ep.Accept(cm.Params{AllowDiscard: true}).Wait(ctx); err != nil {
		return err
	}
	stop := context.AfterFunc(stopping, func() { ep.Send(nil) })
	defer stop()
	for buf := make([]byte, 4096); ; {
		received := ep.Recv(buf)
		if err := received.Wait(ctx); err != nil {
			return ep.NotifyDisconnect().Wait(ctx) // nil if the client has left in order
		}
		if err := ep.Send(buf[:received.N()]).Wait(ctx); err != nil {
			return err
		}
	}
}

func TestASessionIsAskedToLeave(t *testing.T) {
	ctx, ended := testnet.Context(t), make(chan error, 1)
	stopping, stop := context.WithCancel(ctx)
	s := start(t, func(ep *endpoint.Endpoint) error {
		ended <- session(stopping, ep)
		return nil
	})
	ep, err := s.client.Dial(ctx, s.addr, cm.Params{})
	require.NoError(t, err)
	stop()
	s.stop()
	buf := make([]byte, 10)
	goodbye := ep.Recv(buf)
	require.NoError(t, goodbye.Wait(ctx))
	require.Zero(t, goodbye.N())

	echo := ep.Recv(buf)
	require.NoError(t, irp.WaitAll(ctx, ep.Send([]byte("crossing")), echo))
	assert.Equal(t, "crossing", string(buf[:echo.N()]))
	require.NoError(t, ep.Disconnect().Wait(ctx))
	if err := <-ended; err != nil { // Shutdown may have freed the endpoint before the session asked.
		assert.ErrorIs(t, err, net.ErrClosed)
	}
	s.drain(t)
}

func TestShutdownWaitsForAnIdleConnection(t *testing.T) {
	c := network.Pair(t)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, c.Server.Shutdown(ctx), context.DeadlineExceeded)
	assert.NoError(t, c.Active.NotifyDisconnect().Wait(testnet.Context(t)), "it is ended in order")
}
