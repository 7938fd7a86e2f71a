package load

import (
	"cmp"
	"context"
	"net"

	"github.com/wv/wv/endpoint"
)

// ServeOn is [Serve] on the caller's provider, which has no other use and whose
// MaxEndpoints is [MaxClients].
func ServeOn(ctx context.Context, p *endpoint.Provider, addr string, listening func(net.Addr)) (Served, error) {
	ln, err := p.Listen(addr)
	if err != nil {
		return Served{}, err
	}
	listening(ln.Addr())

	e := &echoServer{window: EchoWindow}
	if p.Limits().EarlyMessages {
		e.window = 1
	}
	err = e.run(ctx, ln)
	_ = ln.Close() // never fails
	return Served{e.connections.Load(), e.messages.Load()}, cmp.Or(err, leakError(alive(p)))
}
