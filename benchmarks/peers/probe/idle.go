package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/wv/wv/benchmarks/peers/internal/heap"
	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// bufferSize is what each idle end waits to receive.
const bufferSize = 64

// idleIwarp leaves a receive posted at each end.
func idleIwarp(n int) {
	ctx := context.Background()
	p := must(endpoint.Open(iwarp.Driver{}, endpoint.Config{}))
	ln := must(p.Listen(anyPort))
	perEnd(n, func() {
		active := must(p.NewEndpoint())
		connect := active.Connect(ln.Addr().String(), cm.Params{})
		passive := must(ln.GetRequest(ctx))
		check(irp.WaitAll(ctx, passive.Accept(cm.Params{}), connect))
		active.Recv(make([]byte, bufferSize))
		passive.Recv(make([]byte, bufferSize))
	})
	if pending := p.Stats().Requests; pending != 2*n {
		log.Fatalf("%d receives are pending, want %d", pending, 2*n)
	}
	check(p.Close())
}

// idlePool has each end take one large message before it falls idle, so that whatever a
// connection keeps of its traffic is counted. The pool, whose size is fixed, is not.
func idlePool(n int) {
	ctx, message := context.Background(), make([]byte, 256<<10)
	p := must(endpoint.Open(iwarp.Driver{}, endpoint.Config{}))
	pool, ln := must(p.NewRecvPool(16, len(message))), must(p.Listen(anyPort))
	perEnd(n, func() {
		active := must(p.NewEndpoint())
		check(active.RecvFrom(pool))
		connect := active.Connect(ln.Addr().String(), cm.Params{})
		passive := must(ln.GetRequest(ctx))
		check(passive.RecvFrom(pool))
		check(irp.WaitAll(ctx, passive.Accept(cm.Params{}), connect))
		for _, ep := range []*endpoint.Endpoint{active, passive} {
			sent := ep.Send(message)
			m := must(pool.Next(ctx))
			if len(m.Bytes) != len(message) {
				log.Fatalf("a message has %d bytes, want %d: %v", len(m.Bytes), len(message), m.Err)
			}
			check(m.Release())
			check(sent.Wait(ctx))
		}
	})
	check(p.Close())
}

// idleNet leaves a goroutine reading at each end, until the process exits.
func idleNet(n int) {
	ln := must(net.Listen("tcp", anyPort))
	read := func(c net.Conn) { must(c.Read(make([]byte, bufferSize))) }
	perEnd(n, func() {
		go read(must(net.Dial("tcp", ln.Addr().String())))
		go read(must(ln.Accept()))
	})
	check(ln.Close())
}

// perEnd prints what each end of n connections adds to the heap and stacks.
func perEnd(n int, connect func()) {
	before := inUse()
	for range n {
		connect()
	}
	fmt.Printf("%.0f\n", (inUse()-before)/float64(2*n))
}

func inUse() float64 {
	objects, stacks := heap.After(2 * time.Second)
	return float64(objects + stacks)
}
