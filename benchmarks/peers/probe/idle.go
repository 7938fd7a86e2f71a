package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"runtime"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// perEnd returns what each end of p.n idle connections adds to the heap, and to that and the
// stacks. A first connection is not counted, so that what a network sets up once is left out.
func (p probe) perEnd(connect func()) figures {
	connect()
	before := memoryAfter(0)
	for range p.n {
		connect()
	}
	after := memoryAfter(p.Duration)
	each := func(before, after uint64) float64 { return (float64(after) - float64(before)) / float64(2*p.n) }
	heap := each(before.HeapAlloc, after.HeapAlloc)
	return figures{"heap_bytes": heap, "bytes": heap + each(before.StackInuse, after.StackInuse)}
}

// memoryAfter collects several times, since each collection only halves a stack, and pools last for two.
func memoryAfter(idle time.Duration) (m runtime.MemStats) {
	time.Sleep(idle)
	for range 4 {
		runtime.GC()
	}
	runtime.ReadMemStats(&m)
	return m
}

// idleConns has each end send and receive one message, and stay in a Read until the process exits.
func idleConns(p probe) (figures, error) {
	ln := must(p.listen())
	return p.perEnd(func() {
		ends := []net.Conn{must(p.dial(ln.Addr().String())), must(ln.Accept())}
		for i, conn := range ends {
			message := make([]byte, p.Size)
			must(ends[1-i].Write(message))
			must(io.ReadFull(conn, message))
			go func() {
				_, err := conn.Read(message)
				log.Fatal("a Read on an idle connection has returned: ", err)
			}()
		}
	}), nil
}

// pair makes a connection within the provider, and calls prepare for each end before its handshake.
func (p probe) pair(ln *endpoint.Listener, prepare func(*endpoint.Endpoint)) []*endpoint.Endpoint {
	active := must(p.provider.NewEndpoint())
	prepare(active)
	connect := active.Connect(ln.Addr().String(), cm.Params{})
	passive := must(ln.GetRequest(forever))
	prepare(passive)
	check(irp.WaitAll(forever, passive.Accept(cm.Params{}), connect))
	return []*endpoint.Endpoint{active, passive}
}

// idleEndpoints leaves a receive posted at each end.
func idleEndpoints(p probe) (figures, error) {
	ln := must(p.provider.Listen(anyPort))
	got := p.perEnd(func() { p.pair(ln, func(ep *endpoint.Endpoint) { ep.Recv(make([]byte, p.Size)) }) })
	if pending := p.provider.Stats().Requests; pending != 2*p.n+2 {
		return nil, fmt.Errorf("%d receives are pending, want %d", pending, 2*p.n+2)
	}
	return got, nil
}

// idlePool has each end take one message before it falls idle, so that whatever a
// connection keeps of its traffic is counted. The pool, whose size is fixed, is not.
func idlePool(p probe) (figures, error) {
	pool, ln, message := must(p.provider.NewRecvPool(16, p.Size)), must(p.provider.Listen(anyPort)), make([]byte, p.Size)
	defer runtime.KeepAlive(message)
	return p.perEnd(func() {
		for _, ep := range p.pair(ln, func(ep *endpoint.Endpoint) { check(ep.RecvFrom(pool)) }) {
			sent, m := ep.Send(message), must(pool.Next(forever))
			if len(m.Bytes) != p.Size {
				log.Fatalf("a message has %d bytes, want %d: %v", len(m.Bytes), p.Size, m.Err)
			}
			check(m.Release())
			check(sent.Wait(forever))
		}
	}), nil
}
