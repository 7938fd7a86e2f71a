package endpoint_test

import (
	"context"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// connected returns both ends of a connection within p.
func connected(ctx context.Context, p *endpoint.Provider) (client, server *endpoint.Endpoint) {
	ln, err := p.Listen("127.0.0.1:0")
	check(err)
	defer ln.Close()
	client, err = p.NewEndpoint()
	check(err)
	connect := client.Connect(ln.Addr().String(), cm.Params{})
	server, err = ln.GetRequest(ctx)
	check(err)
	check(irp.WaitAll(ctx, server.Accept(cm.Params{}), connect))
	return client, server
}

// One request writes two pieces, and then tells the peer with a message of two slices.
func ExampleBatch() {
	ctx := context.Background()
	p, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	check(err)
	defer p.Close()
	client, server := connected(ctx, p)
	region, err := p.Register([]byte("... and ..."), cm.RemoteWrite)
	check(err)
	remote, notice := region.Remote(), make([]byte, 64)

	b := client.NewBatch()
	for _, words := range [][2]string{{"cat", "dog"}, {"sun", "sea"}} {
		recv := server.Recv(notice)
		b.Write([]byte(words[0]), remote.Slice(0, 3))
		b.Write([]byte(words[1]), remote.Slice(8, 11))
		b.Send([]byte("wrote "), []byte(words[0]))
		check(irp.WaitAll(ctx, b.Post(), recv)) // the batch is then empty, and can be filled again
		fmt.Printf("%s: %s\n", notice[:recv.N()], region.Bytes())
	}
	// Output:
	// wrote cat: cat and dog
	// wrote sun: sun and sea
}

// With an [irp.Port], one goroutine waits for the receives of several endpoints.
func Example_port() {
	ctx := context.Background()
	p, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	check(err)
	defer p.Close()
	port := irp.NewPort()
	defer port.Close()

	var buffers [3][16]byte
	for i := range buffers {
		client, server := connected(ctx, p)
		check(server.Recv(buffers[i][:]).Notify(port, uint64(i)))
		check(client.Send(fmt.Append(nil, "from client ", i)).Wait(ctx))
	}
	completions := make([]irp.Completion, 16)
	for left := len(buffers); left > 0; {
		n, err := port.Wait(ctx, completions)
		check(err)
		for _, c := range completions[:n] {
			check(c.Err)
			fmt.Printf("%s\n", buffers[c.Tag][:c.N])
		}
		left -= n
	}
	// Unordered output:
	// from client 0
	// from client 1
	// from client 2
}

// A server takes all its clients' messages from one pool, which also tells when each has left.
func ExampleRecvPool() {
	ctx := context.Background()
	p, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
	check(err)
	defer p.Close()
	pool, err := p.NewRecvPool(64, 4096)
	check(err)
	defer pool.Close()
	ln, err := p.Listen("127.0.0.1:0")
	check(err)

	names := []string{"ann", "bob"}
	for _, name := range names {
		go func() {
			ep, err := p.Dial(ctx, ln.Addr().String(), cm.Params{})
			check(err)
			defer ep.Free()
			check(ep.Send([]byte(name)).Wait(ctx))
		}()
		ep, err := ln.GetRequest(ctx)
		check(err)
		check(ep.RecvFrom(pool))
		check(ep.Accept(cm.Params{}).Wait(ctx))
	}
	for left := len(names); left > 0; {
		m, err := pool.Next(ctx)
		check(err)
		if m.Ended {
			fmt.Println("a client has left:", m.Err)
			m.Endpoint.Free()
			left--
			continue
		}
		fmt.Printf("hello, %s\n", m.Bytes)
		check(m.Release())
	}
	// Unordered output:
	// hello, ann
	// hello, bob
	// a client has left: <nil>
	// a client has left: <nil>
}
