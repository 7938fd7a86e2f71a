package storm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/endpoint"
)

func overIwarp(transport string, d iwarp.Driver) cm.Driver {
	if transport == overMux {
		return mux.Driver{Over: d}
	}
	return d
}

// The role's arguments are a transport, a way to share the address, the address, and "busy" or "idle".
// It answers its first order with where it listens. At its second it shuts down, and lists the
// clients that it saw.
func init() {
	roles["restarting"] = func(ctx context.Context, args []string, orders <-chan string) error {
		config := &iwarp.ListenConfig{Control: iwarp.ReusePort}
		if args[1] == "inherited" {
			config = &iwarp.ListenConfig{Inherited: []*os.File{os.NewFile(3, "listener")}}
		}
		p, err := endpoint.Open(overIwarp(args[0], iwarp.Driver{ListenConfig: config}), endpoint.Config{})
		if err != nil {
			return err
		}
		ln, err := p.Listen(args[2])
		if err != nil {
			return err
		}
		seen := make(chan []string)
		taking, stopTaking := context.WithCancel(ctx)
		defer stopTaking()
		go func() { seen <- acceptAll(taking, ln) }()
		<-orders
		fmt.Println(ln.Addr())
		<-orders
		if args[3] == "busy" { // the listener closes with a backlog
			stopTaking()
			time.Sleep(10 * time.Millisecond)
		}
		if err := p.Shutdown(ctx); err != nil {
			return err
		}
		fmt.Println(strings.Join(<-seen, " "))
		return nil
	}
}

func acceptAll(ctx context.Context, ln *endpoint.Listener) (seen []string) {
	for {
		ep, err := ln.GetRequest(ctx)
		if err != nil {
			return seen
		}
		seen = append(seen, string(ep.PrivateData()))
		ep.Accept(cm.Params{})
		ep.NotifyDisconnect().OnComplete(func(error) { ep.Free() })
	}
}

// visitors makes a Connect each millisecond, with its number as private data, and one retry if it is refused.
type visitors struct {
	t                *testing.T
	driver           cm.Driver
	addr             string
	started, retried atomic.Int64
	fresh            atomic.Int64       // providers of visitAfresh, which are costly
	underWay         chan chan struct{} // one for each client, closed when it is done
}

const maxVisitors = 200_000

func (v *visitors) run(stop <-chan struct{}) {
	shared, err := endpoint.Open(v.driver, endpoint.Config{ConnectTimeout: time.Minute})
	if !assert.NoError(v.t, err) {
		return
	}
	defer func() { assert.NoError(v.t, shared.Close()) }()
	var visits sync.WaitGroup
	defer visits.Wait()
	for due := time.Now(); v.started.Load() < maxVisitors; due = due.Add(time.Millisecond) {
		if time.Since(due) > time.Second { // making up for a long stall would fill the backlog
			due = time.Now()
		}
		select {
		case <-stop:
			return
		case <-time.After(time.Until(due)):
		}
		n := v.started.Add(1)
		done := make(chan struct{})
		v.underWay <- done
		visits.Go(func() {
			defer close(done)
			if n%4 == 0 && v.fresh.Load() < 4 {
				v.visitAfresh(n)
			} else {
				v.visit(shared, n)
			}
		})
	}
}

// settle waits for the clients so far, so that even on a slow machine none meets two restarts.
func (v *visitors) settle() {
	for range len(v.underWay) {
		<-<-v.underWay
	}
}

// visitAfresh uses a provider of its own, which with mux has to set up a link.
func (v *visitors) visitAfresh(n int64) {
	v.fresh.Add(1)
	defer v.fresh.Add(-1)
	p, err := endpoint.Open(v.driver, endpoint.Config{Workers: 1, ConnectTimeout: time.Minute})
	if assert.NoError(v.t, err) {
		v.visit(p, n)
		assert.NoError(v.t, p.Close())
	}
}

func (v *visitors) visit(p *endpoint.Provider, n int64) {
	params := cm.Params{PrivateData: strconv.AppendInt(nil, n, 10)}
	ep, err := p.Dial(v.t.Context(), v.addr, params)
	if errors.Is(err, cm.ErrRefused) {
		v.retried.Add(1)
		ep, err = p.Dial(v.t.Context(), v.addr, params)
	}
	if assert.NoError(v.t, err, "client %d", n) {
		ep.Free()
	}
}

func TestAnOverlappingRestartLosesNoClient(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"iwarp", overMux} {
		for _, way := range []string{"reuseport", "inherited"} {
			t.Run(transport+" "+way, func(t *testing.T) {
				t.Parallel()
				restarts(t, transport, way)
			})
		}
	}
}

func restarts(t *testing.T, transport, way string) {
	addr, files := "127.0.0.1:0", []*os.File(nil)
	if way == "inherited" {
		ln, err := net.Listen("tcp", addr)
		require.NoError(t, err)
		file, err := ln.(*net.TCPListener).File()
		require.NoError(t, errors.Join(err, ln.Close()))
		defer file.Close()
		addr, files = ln.Addr().String(), append(files, file)
	}
	start := func(generation int) *actor {
		mood := []string{"busy", "idle"}[generation%2]
		return startActor(t, strings.Join([]string{"restarting", transport, way, addr, mood}, " "), nil, files...)
	}
	server := start(0)
	addr = server.ask("where")

	v := &visitors{t: t, driver: overIwarp(transport, iwarp.Driver{}), addr: addr, underWay: make(chan chan struct{}, maxVisitors)}
	stop := make(chan struct{})
	var visiting sync.WaitGroup
	visiting.Go(func() { v.run(stop) })
	finish := sync.OnceFunc(func() {
		close(stop)
		visiting.Wait()
	})
	defer finish()

	var seen []string
	count, begin := size(4, 100), time.Now()
	for i := range count {
		time.Sleep(50 * time.Millisecond)
		next := start(i + 1)
		require.Equal(t, addr, next.ask("where"))
		seen = append(seen, strings.Fields(server.ask("shut down"))...)
		server = next
		v.settle()
	}
	elapsed := time.Since(begin)
	finish()
	seen = append(seen, strings.Fields(server.ask("shut down"))...)

	clients := map[string]bool{}
	for _, client := range seen {
		assert.False(t, clients[client], "client %s was seen twice", client)
		clients[client] = true
	}
	assert.Equal(t, v.started.Load(), int64(len(clients)))
	t.Logf("%d restarts, %d clients in %v, %d of which tried again", count, v.started.Load(), elapsed.Round(time.Millisecond), v.retried.Load())
}
