package shm

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// until returns a context that ends with req.
func until(t *testing.T, req *irp.Request) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	req.OnComplete(func(error) { cancel() })
	return ctx
}

// pair connects client to ln, whose other end the test then holds.
func pair(t *testing.T, client *endpoint.Provider, ln *endpoint.Listener) (active, passive *endpoint.Endpoint) {
	t.Helper()
	active = must(client.NewEndpoint())
	connect := active.Connect(ln.Addr().String(), cm.Params{})
	passive, err := ln.GetRequest(until(t, connect))
	require.NoError(t, err, "Connect's result: %v", connect.Err())
	require.NoError(t, irp.WaitAll(forever, passive.Accept(cm.Params{}), connect))
	return active, passive
}

// The race detector is the judge.
func TestSendOrdersMemoryWithinOneProcess(t *testing.T) {
	a, b := pair(t, provider(t, Driver{}), must(provider(t, Driver{}).Listen(anyPort)))
	const rounds = 500
	shared, done := 0, make(chan struct{})
	go func() {
		defer close(done)
		for b.Recv(nil).Wait(forever) == nil {
			shared++
			b.Send(nil)
		}
		shared++
	}()
	for range rounds {
		shared++
		require.NoError(t, irp.WaitAll(forever, a.Send(nil), a.Recv(nil)))
	}
	shared++
	a.Free()
	<-done
	assert.Equal(t, 2*rounds+2, shared)
}

func TestMaxConnections(t *testing.T) {
	_, addr := serveHere(t, Driver{MaxConnections: 2}, anyPort)
	client := provider(t, Driver{})
	dial(t, client, addr, "")
	for range 100 { // each takes the place of one that has only just been freed
		ep := dial(t, client, addr, "")
		_, err := client.Dial(forever, addr, cm.Params{})
		require.ErrorIs(t, err, cm.ErrLimit)
		require.ErrorContains(t, err, "MaxConnections")
		ep.Free()
	}
}

func TestMaxClients(t *testing.T) {
	_, addr := serveHere(t, Driver{MaxClients: 1}, anyPort)
	first, second := provider(t, Driver{}), provider(t, Driver{})
	ep := dial(t, first, addr, "")
	_, err := second.Dial(forever, addr, cm.Params{})
	require.ErrorIs(t, err, cm.ErrRefused)
	require.ErrorContains(t, err, "MaxClients")
	ep.Free()
	eventually(t, "the unused link to make way", func() bool {
		_, err := second.Dial(forever, addr, cm.Params{})
		return err == nil
	})
}

func TestSilentClientHoldsNoPlaceAndNoSegment(t *testing.T) {
	_, addr := serveHere(t, Driver{MaxClients: 1}, anyPort)
	before := held().segments
	silent := dialSocket(t, addr)
	require.NoError(t, receiveWelcome(silent))
	dial(t, provider(t, Driver{}), addr, "")
	assert.Equal(t, before+2, held().segments)
}

func TestNewLinkHasTimeForItsFirstRequest(t *testing.T) {
	if !*long {
		t.Skip("it waits for 3 seconds, and needs -long")
	}
	_, addr := serveHere(t, Driver{MaxClients: 1, IdleTimeout: time.Nanosecond}, anyPort)
	client, start, quiet := provider(t, Driver{}), time.Now(), dialSocket(t, addr)
	must(quiet.Write(hello{loopbacks[0], loopbacks[0]}.marshal()))
	require.NoError(t, receiveWelcome(quiet))
	answer := make([]byte, verdictSize)
	must(quiet.Read(answer)) // The kernel closes the segment's descriptor.
	require.NoError(t, checkVerdict(answer))
	eventually(t, "the quiet link to make way", func() bool {
		_, err := client.Dial(forever, addr, cm.Params{})
		if err != nil {
			require.ErrorContains(t, err, "has reached its Driver.MaxClients")
		}
		return err == nil
	})
	assert.GreaterOrEqual(t, time.Since(start), 3*time.Second)
}

func TestShortIdleTimeoutRefusesNobody(t *testing.T) {
	_, addr := serveHere(t, Driver{IdleTimeout: time.Nanosecond}, anyPort)
	client := provider(t, Driver{})
	for range 30 {
		dial(t, client, addr, "").Free()
	}
}

func TestUnusedLinkIsDropped(t *testing.T) {
	brief := Driver{IdleTimeout: 20 * time.Millisecond}
	for _, drivers := range [][2]Driver{{brief, {}}, {{}, brief}} {
		_, addr := serveHere(t, drivers[0], anyPort)
		client, baseline := provider(t, drivers[1]), held()
		ep := dial(t, client, addr, wantEcho)
		time.Sleep(3 * brief.IdleTimeout)
		require.NoError(t, exchange(forever, ep, []byte("a connection keeps it")))
		ep.Free()
		returnsTo(t, baseline)
		dial(t, client, addr, "")
	}
}

func TestLinkEndsWithClosedListenersLastConnection(t *testing.T) {
	client, server, baseline := provider(t, Driver{}), provider(t, Driver{}), held()
	ln := must(server.Listen(anyPort))
	a, b := pair(t, client, ln)
	require.NoError(t, ln.Close())
	require.NoError(t, irp.WaitAll(forever, a.Send(nil), b.Recv(nil)))
	a.Free()
	require.NoError(t, b.NotifyDisconnect().Wait(forever))
	returnsTo(t, baseline)
}

func TestStalledConnectionsHoldUpNoOther(t *testing.T) {
	client, ln := provider(t, Driver{}), must(provider(t, Driver{}).Listen(anyPort))
	a, b := pair(t, client, ln)
	data := noise(1, echoSize)
	var stalled []*endpoint.Endpoint
	var sends []*irp.Request
	for range 4 {
		active, passive := pair(t, client, ln)
		stalled, sends = append(stalled, passive), append(sends, active.Send(data))
	}

	got := make([]byte, len(data))
	require.NoError(t, irp.WaitAll(forever, b.Recv(got), a.Send(data)))
	require.True(t, string(data) == string(got))
	for i, passive := range stalled {
		require.ErrorIs(t, sends[i].Err(), irp.ErrPending)
		clear(got)
		if i%2 == 0 {
			require.NoError(t, irp.WaitAll(forever, passive.Recv(got), sends[i]))
			require.True(t, string(data) == string(got))
		} else {
			passive.Free()
			require.ErrorIs(t, sends[i].Wait(forever), cm.ErrDisconnected)
		}
	}
}

// The race detector cannot see through two mappings, and has to be told.
func TestWriteThatIsConsumedHappensBeforeItsFlush(t *testing.T) {
	client, server := provider(t, Driver{}), provider(t, Driver{})
	a, _ := pair(t, client, must(server.Listen(anyPort)))
	region := must(server.Alloc(8, cm.RemoteWrite))
	require.NoError(t, a.Write([]byte("placed"), region.Remote()).Wait(forever))
	time.Sleep(20 * time.Millisecond) // any other way to wait would order the two itself
	a.Disconnect()
	require.NoError(t, a.Flush().Wait(forever))
	assert.Equal(t, "placed", string(region.Bytes()[:6]))
}
