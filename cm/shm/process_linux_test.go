package shm

import (
	"context"
	"errors"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/ring"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

func TestDataBetweenProcesses(t *testing.T) {
	ep := dial(t, provider(t, Driver{}), spawn(t, "server", anyPort).said, wantEcho)
	data := noise(1, 2*echoSize)
	for _, edge := range []int{40, 8<<10 + 10, 32<<10 + 10, 128 << 10} {
		for size := edge - 20; size <= edge; size++ {
			require.NoError(t, exchange(forever, ep, data[size:][:size]), "%d bytes", size)
		}
	}
	require.NoError(t, exchange(forever, ep, data[:echoSize]))
}

// receiveLastWords posts no receive until the link has ended. They are nearly as much as a
// connection takes in early.
func receiveLastWords(t *testing.T, ep *endpoint.Endpoint) {
	eventually(t, "the link's end", func() bool { return held().segments == 0 })
	for _, want := range lastWords() {
		got := make([]byte, len(want))
		require.NoError(t, ep.Recv(got).Wait(forever))
		require.True(t, string(want) == string(got))
	}
}

func TestSendsSurviveClose(t *testing.T) {
	client := provider(t, Driver{})
	a, b := pair(t, client, must(provider(t, Driver{}).Listen(anyPort)))
	for _, message := range lastWords() {
		require.NoError(t, a.Send(message).Wait(forever))
	}
	require.NoError(t, client.Close())
	receiveLastWords(t, b)
	assert.NoError(t, b.NotifyDisconnect().Wait(forever))
}

func TestSendsRejectAndFreeSurviveExit(t *testing.T) {
	client := provider(t, Driver{})
	ep := dial(t, client, spawn(t, "server", anyPort).said, wantExit)
	receiveLastWords(t, ep)
	assert.ErrorIs(t, ep.NotifyDisconnect().Wait(forever), cm.ErrDisconnected)

	_, err := client.Dial(forever, spawn(t, "server", anyPort).said, cm.Params{PrivateData: []byte(wantRejectExit)})
	var rejected *cm.RejectError
	require.ErrorAs(t, err, &rejected)
	assert.Equal(t, "bye", string(rejected.Data))

	assert.NoError(t, dial(t, client, spawn(t, "server", anyPort).said, wantFreeExit).NotifyDisconnect().Wait(forever))
}

func TestDeathIsNoticedWhilePushingBack(t *testing.T) {
	server := spawn(t, "server", anyPort)
	ep := dial(t, provider(t, Driver{}), server.said, wantEcho)
	data := noise(1, echoSize)
	require.NoError(t, irp.WaitAll(forever, ep.Send(data), ep.Send(data)))
	ep.Send(data)
	blocked := ep.Send(data) // the server waits to echo the first, and so takes no more
	server.kill()
	assert.ErrorIs(t, blocked.Wait(forever), cm.ErrDisconnected)
}

func TestStoppedPeerStallsNothingElse(t *testing.T) {
	stopped, healthy := spawn(t, "server", anyPort), spawn(t, "server", anyPort)
	baseline, client, newcomer := held(), provider(t, Driver{}), provider(t, Driver{})
	ep := dial(t, client, stopped.said, wantEcho)
	stopped.stop(t)

	data := noise(1, echoSize)
	pending := []*irp.Request{ep.Send(data)}
	for range 64 { // more than there are workers: on a link, and for one
		pending = append(pending,
			must(client.NewEndpoint()).Connect(stopped.said, cm.Params{}),
			must(newcomer.NewEndpoint()).Connect(stopped.said, cm.Params{}))
	}
	require.NoError(t, exchange(forever, dial(t, client, healthy.said, wantEcho), data))
	require.NoError(t, exchange(forever, dial(t, newcomer, healthy.said, wantEcho), data))
	for _, req := range pending {
		require.ErrorIs(t, req.Err(), irp.ErrPending)
	}
	require.NoError(t, newcomer.Close())
	require.NoError(t, client.Close())
	assert.Equal(t, baseline, held())
}

// ORC's mapper asked the peer to release, over a link that had closed by then.
func TestReleaseAfterTheLinkHasClosed(t *testing.T) {
	baseline, client := held(), provider(t, Driver{})
	server := spawn(t, "server", anyPort)
	recv := dial(t, client, server.said, "").Recv(nil)
	require.Equal(t, baseline.segments+1, held().segments)
	server.kill()
	require.ErrorIs(t, recv.Wait(forever), cm.ErrDisconnected)
	require.NoError(t, client.Close())
	assert.Equal(t, baseline, held())
}

// The first listener is a mock that never takes the request in.
func TestRequestOnDeadLinkGoesToTheSuccessor(t *testing.T) {
	addr, ln := mockListener(t)
	client := provider(t, Driver{})
	connect := must(client.NewEndpoint()).Connect(addr, cm.Params{})
	socket, fd := must(ln.AcceptUnix()), must(ring.Create())
	must(socket.Write(welcome()))
	require.NoError(t, admitted.send(socket, fd))
	wire := must(ring.Attach(socket, fd, ring.Server, nil, nil))
	eventually(t, "the request", func() bool { return len(must(wire.Input(1, nil))) > 0 })

	require.NoError(t, errors.Join(ln.Close(), syscall.Close(fd)))
	serveHere(t, Driver{}, addr)
	must(wire.Close())
	require.NoError(t, connect.Wait(forever))
	require.NoError(t, client.Close())
	assert.Zero(t, client.Stats().Undelivered, "a request that is made again is no loss")
}

func TestOnlyWhatAKilledPeerHasNotTakenInIsLost(t *testing.T) {
	for _, want := range []error{nil, cm.ErrUndelivered} {
		server, client := spawn(t, "server", anyPort), provider(t, Driver{})
		ep := dial(t, client, server.said, wantSink)
		require.NoError(t, irp.WaitAll(forever, ep.Send([]byte("taken in")), ep.Flush()))
		server.stop(t)
		if want != nil {
			require.NoError(t, ep.Send([]byte("left in the ring")).Wait(forever))
		}
		server.kill()
		err := ep.NotifyDisconnect().Wait(forever)
		assert.ErrorIs(t, err, cm.ErrDisconnected)
		assert.NotErrorIs(t, err, cm.ErrUnreachable)
		assert.Equal(t, want != nil, errors.Is(errors.Join(err, client.Close()), cm.ErrUndelivered))
	}
}

// killAtRandom kills c within 20 ms, and returns how long the survivor then takes to settle.
func killAtRandom(c *child, settle func()) time.Duration {
	time.Sleep(rand.N(20 * time.Millisecond))
	start := time.Now()
	c.kill()
	settle()
	return time.Since(start)
}

// checkSlowest holds the long run to a second. The short one must pass on any machine.
func checkSlowest(t *testing.T, slowest time.Duration) {
	t.Logf("the slowest recovery took %v", slowest)
	if *long {
		assert.Less(t, slowest, time.Second)
	}
}

func TestKillServer(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()
	client := provider(t, Driver{})
	bystander := dial(t, client, spawn(t, "server", anyPort).said, wantEcho)
	baseline, slowest := held(), time.Duration(0)
	for range scale(4, 200) {
		server, result := spawn(t, "server", anyPort), make(chan error)
		go func() { result <- storm(ctx, client, server.said) }()
		slowest = max(slowest, killAtRandom(server, func() {
			err := <-result
			require.NotErrorIs(t, err, errWrongData)
			require.NotErrorIs(t, err, cm.ErrProtocol)
			require.NotErrorIs(t, err, context.DeadlineExceeded)
		}))
		require.NoError(t, exchange(ctx, bystander, []byte("still here")))
		require.Zero(t, client.Stats().Requests)
		returnsTo(t, baseline)
	}
	checkSlowest(t, slowest)
}

func TestKillWithAnUnreadMessage(t *testing.T) {
	server := spawn(t, "server", anyPort)
	ep := dial(t, provider(t, Driver{}), server.said, wantEcho)
	// The server echoes the first before it receives the third, which is too long to be held.
	require.NoError(t, irp.WaitAll(forever, ep.Send([]byte("unread")), ep.Send(nil), ep.Send(stormData())))
	checkSlowest(t, killAtRandom(server, func() { require.Error(t, ep.NotifyDisconnect().Wait(forever)) }))
	got := make([]byte, len("unread"))
	require.NoError(t, ep.Recv(got).Wait(forever))
	require.Equal(t, "unread", string(got))
}

func TestKillClient(t *testing.T) {
	server, addr := serveHere(t, Driver{}, anyPort)
	bystander := dial(t, provider(t, Driver{}), addr, "")
	other := dial(t, provider(t, Driver{}), addr, wantEcho)
	eventually(t, "the server's requests", func() bool { return server.Stats().Requests == 3 })
	baseline, before, slowest := held(), server.Stats(), time.Duration(0)
	for range scale(4, 200) {
		slowest = max(slowest, killAtRandom(spawn(t, "storm", addr), func() {
			eventually(t, "the server's requests and endpoints", func() bool {
				now := server.Stats()
				return now.Requests == before.Requests && now.Endpoints == before.Endpoints && held() == baseline
			})
		}))
		require.NoError(t, exchange(forever, other, []byte("still here")))
	}
	assert.NoError(t, bystander.Send(nil).Wait(forever))
	checkSlowest(t, slowest)
}
