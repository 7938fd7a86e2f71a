package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"sync"

	"github.com/hashicorp/yamux"
	"github.com/xtaci/smux"

	"github.com/wv/wv/cm/named"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet"
)

const anyPort = "127.0.0.1:0"

// forever is the context of every wait. The process that runs a probe bounds its time.
var forever = context.Background()

// network is all that differs between wv and its rivals.
type network struct {
	dial     func(addr string) (net.Conn, error)
	listen   func() (net.Listener, error)
	provider *endpoint.Provider // nil unless it is wv

	// These are set if each connection has crypto/tls, for a work that adds that in its own way.
	clear  *network
	config *tls.Config
}

// openNetwork takes a nil config for no TLS. auto has its own, and any other network gets crypto/tls on each connection.
func openNetwork(name string, config *tls.Config) network {
	if config == nil {
		return openClear(name)
	}
	if d, err := named.Parse(name); err == nil && d.Transport == "auto" && !d.Mux {
		d.TLS = config
		return openWv(d)
	}
	return openClear(name).withTLS(config)
}

func openClear(name string) network {
	switch name {
	case "tcp":
		return goNet(name, anyPort)
	case "unix":
		return goNet(name, fmt.Sprint("@wv-probe-", os.Getpid()))
	case "yamux":
		return multiplexed(
			func(c net.Conn) nextStream { return must(yamux.Client(c, nil)).Open },
			func(c net.Conn) nextStream { return must(yamux.Server(c, nil)).Accept })
	case "smux":
		return multiplexed(
			func(c net.Conn) nextStream { return asConns(must(smux.Client(c, nil)).OpenStream) },
			func(c net.Conn) nextStream { return asConns(must(smux.Server(c, nil)).AcceptStream) })
	}
	return openWv(must(named.Parse(name)))
}

func openWv(d named.Driver) network {
	p := must(endpoint.Open(d, endpoint.Config{}))
	return network{
		dial:     func(addr string) (net.Conn, error) { return rdmanet.Dial(forever, p, addr) },
		listen:   func() (net.Listener, error) { return rdmanet.Listen(p, anyPort) },
		provider: p,
	}
}

func goNet(name, local string) network {
	return network{
		dial:   func(addr string) (net.Conn, error) { return net.Dial(name, addr) },
		listen: func() (net.Listener, error) { return net.Listen(name, local) },
	}
}

// nextStream opens or accepts a stream of a multiplexer.
type nextStream func() (net.Conn, error)

func asConns(next func() (*smux.Stream, error)) nextStream {
	return func() (net.Conn, error) { return next() }
}

// multiplexed has one TCP connection, which the first dial makes.
func multiplexed(client, server func(net.Conn) nextStream) network {
	var connected sync.Once
	var open nextStream
	return network{
		dial: func(addr string) (net.Conn, error) {
			connected.Do(func() { open = client(must(net.Dial("tcp", addr))) })
			return open()
		},
		listen: func() (net.Listener, error) {
			ln, err := net.Listen("tcp", anyPort)
			return streamListener{ln, sync.OnceValue(func() nextStream { return server(must(ln.Accept())) })}, err
		},
	}
}

type streamListener struct {
	net.Listener
	session func() nextStream
}

func (l streamListener) Accept() (net.Conn, error) { return l.session()() }

func (p probe) connect() (net.Conn, error) { return p.dial(p.addr) }

// serveEach returns a server that gives each connection a goroutine. A connection is closed when
// handle returns, so the client is the one to report its failure.
func serveEach(handle func(probe, net.Conn) error) func(probe) net.Addr {
	return func(p probe) net.Addr {
		ln := must(p.listen())
		go func() {
			for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
				go func() {
					defer conn.Close()
					_ = handle(p, conn)
				}()
			}
		}()
		return ln.Addr()
	}
}

// serveEndpoints is the same for the works that use endpoints. One goroutine calls answer.
func (p probe) serveEndpoints(answer func(*endpoint.Endpoint)) net.Addr {
	ln := must(p.provider.Listen(anyPort))
	go func() {
		for ep, err := ln.GetRequest(forever); err == nil; ep, err = ln.GetRequest(forever) {
			answer(ep)
		}
	}()
	return ln.Addr()
}
