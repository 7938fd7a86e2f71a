//go:build rdma && guest

package fabric

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/rping"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// talk is traffic over a cable, from a to b. It has providers for both ends.
type talk struct {
	*cable
	client, server *endpoint.Provider
}

func newTalk(t *testing.T) talk {
	c := newCable(t, 1500, 1500)
	return talk{c, open(t, c.a), open(t, c.b)}
}

const messageSize = 3000 // three packets

// exchange makes n connections. Each Writes and Reads a slice of its own, has a message echoed, and ends in order.
func (k talk) exchange(t *testing.T, n int) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*testnet.Patience)
	defer cancel()
	region, err := k.server.Alloc(n*messageSize, cm.RemoteRead|cm.RemoteWrite)
	require.NoError(t, err)
	l := listen(t, k.server, at(k.b.ip, 0))
	defer l.Close()
	var clients, servers errgroup.Group
	for range n {
		servers.Go(func() error { return echoOnce(ctx, l) })
	}
	clients.SetLimit(10) // more would queue in the emulated relay for longer than the retries last
	for i := range uint64(n) {
		clients.Go(func() error {
			return call(ctx, k.client, l.Addr().String(), region.Remote().Slice(i*messageSize, (i+1)*messageSize))
		})
	}
	require.NoError(t, clients.Wait())
	require.NoError(t, servers.Wait())
}

func call(ctx context.Context, p *endpoint.Provider, addr string, remote cm.Remote) error {
	ep, err := p.Dial(ctx, addr, cm.Params{})
	if err != nil {
		return err
	}
	defer ep.Free()
	out, echoed, read := random(messageSize), make([]byte, messageSize), make([]byte, messageSize)
	if err := irp.WaitAll(ctx, ep.Recv(echoed), ep.Write(out, remote), ep.Read(read, remote), ep.Send(out)); err != nil {
		return err
	}
	if !bytes.Equal(out, echoed) || !bytes.Equal(out, read) {
		return errors.New("the data has changed")
	}
	return ep.Disconnect().Wait(ctx)
}

func echoOnce(ctx context.Context, l *endpoint.Listener) error {
	ep, err := l.GetRequest(ctx)
	if err != nil {
		return err
	}
	defer ep.Free()
	b := make([]byte, messageSize)
	if err := irp.WaitAll(ctx, ep.Recv(b), ep.Accept(cm.Params{})); err != nil {
		return err
	}
	ep.Send(b) // the client checks it, and may leave although its ACK is lost
	return ep.NotifyDisconnect().Wait(ctx)
}

// startRping returns a function that waits for its exit and counts its rounds, since it exits 0 after an early end too.
func startRping(t *testing.T, args ...string) (rounds func() int) {
	var out bytes.Buffer
	cmd := exec.CommandContext(testnet.Context(t), "rping", append(args, "-v", "-V", "-S", "64")...)
	cmd.Stdout, cmd.Stderr = &out, &out
	require.NoError(t, cmd.Start())
	rounds = sync.OnceValue(func() int {
		assert.NoError(t, cmd.Wait(), "%s", &out)
		return strings.Count(out.String(), "ping data:")
	})
	t.Cleanup(func() { rounds() })
	return rounds
}

func (k talk) withStockClient(t *testing.T, rounds int) {
	l := listen(t, k.server, at(k.b.ip, 0))
	defer l.Close()
	made := startRping(t, "-c", "-I", k.a.ip, "-a", k.b.ip, "-p", strconv.Itoa(portOf(l.Addr())), "-C", strconv.Itoa(rounds))
	ep, err := l.GetRequest(testnet.Context(t))
	require.NoError(t, err)
	// rping exits without repeating a lost DREQ or ACK, so the end need not be orderly.
	served, err := rping.Serve(testnet.Context(t), ep, 64)
	assert.GreaterOrEqual(t, served, rounds-1, "%v", err)
	assert.Equal(t, rounds, made())
}

func (k talk) withStockServer(t *testing.T, rounds int) {
	port := unusedPort()
	served := startRping(t, "-s", "-a", k.b.ip, "-p", strconv.Itoa(port))
	eventually(t, "rping to listen", func() bool {
		return strings.Contains(sh(t, "rdma resource show cm_id link %s/1 state LISTEN", k.b.Device), at(k.b.ip, port))
	})
	made, err := rping.Ping(testnet.Context(t), k.client, at(k.b.ip, port), rounds, 64)
	assert.NoError(t, err)
	assert.Equal(t, rounds, made)
	assert.Equal(t, rounds, served())
}

// leaksNothing runs f, and waits until the kernel has no more of the cable's connections than before.
func (k talk) leaksNothing(t *testing.T, f func()) {
	before := k.connections(t)
	f()
	eventually(t, "the kernel's objects to go", func() bool { return k.connections(t) <= before })
	assert.Zero(t, k.client.Stats().Endpoints+k.server.Stats().Endpoints)
}

func TestFaultyCable(t *testing.T) {
	t.Parallel()
	for name, impair := range map[string]func(c *cable, dropped *atomic.Int64, midway int){
		"loss of 1%": func(c *cable, dropped *atomic.Int64, midway int) {
			r := rand.New(rand.NewPCG(1, uint64(midway)))
			c.impair(0, counted(dropped, func(frame) bool { return r.IntN(100) == 0 }))
		},
		"delay of 20 ms": func(c *cable, _ *atomic.Int64, _ int) { c.impair(20*time.Millisecond, nil) },
		"outage of 2 s": func(c *cable, dropped *atomic.Int64, midway int) {
			var until time.Time
			c.impair(0, counted(dropped, func(f frame) bool {
				midway--
				if midway == 0 {
					until = f.at.Add(2 * time.Second)
				}
				return f.at.Before(until)
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newTalk(t)
			run := func(midway int, traffic func(*testing.T, int), n int) {
				var dropped atomic.Int64
				impair(k.cable, &dropped, midway)
				traffic(t, n)
				t.Logf("%d frames were dropped", dropped.Load())
				assert.Equal(t, !strings.HasPrefix(name, "delay"), dropped.Load() > 0)
			}
			k.leaksNothing(t, func() {
				run(1500, k.exchange, 200)
				run(100, k.withStockClient, 30)
				run(101, k.withStockServer, 30)
			})
		})
	}
}

func counted(dropped *atomic.Int64, drop func(frame) bool) func(frame) bool {
	return func(f frame) bool {
		lost := drop(f)
		if lost {
			dropped.Add(1)
		}
		return lost
	}
}

func TestFaultyCableDropsOnePacket(t *testing.T) {
	t.Parallel()
	for name, traffic := range map[string]func(talk, *testing.T, int){
		"wv": talk.exchange, "stock client": talk.withStockClient, "stock server": talk.withStockServer,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newTalk(t)
			kinds := []string{"REQ", "REP", "RTU", "DREQ", "DREP"}
			if name == "stock client" {
				k.exchange(t, 1) // rping gives ARP only 2 seconds
			} else {
				kinds = slices.Insert(kinds, 0, "ARP")
			}
			for _, kind := range kinds {
				var dropped atomic.Int64
				k.impair(0, counted(&dropped, func(f frame) bool { return f.kind == kind && dropped.Load() == 0 }))
				k.leaksNothing(t, func() { traffic(k, t, 1) })
				assert.EqualValues(t, 1, dropped.Load(), kind)
			}
		})
	}
}

// The server's kernel would wait for the RTU until it gave the connection up.
func TestFaultyCableDropsEveryRTU(t *testing.T) {
	t.Parallel()
	k := newTalk(t)
	k.impair(0, func(f frame) bool { return f.kind == "RTU" })
	k.exchange(t, 1)
	assert.NotEmpty(t, k.frames("RTU"))
}
