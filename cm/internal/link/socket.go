package link

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/wv/wv/cm"
)

// These are for a carrier whose links begin on a socket.

// acceptPause is the wait after a failed accept, most likely for want of descriptors.
const acceptPause = 50 * time.Millisecond

type acceptor struct {
	addr    net.Addr
	sockets []net.Listener
	stop    chan struct{}
	running sync.WaitGroup
}

// Accept returns a listener that owns the sockets, and calls take with each of their clients.
func Accept(addr net.Addr, sockets []net.Listener, take func(net.Conn)) cm.Listener {
	a := &acceptor{addr: addr, sockets: sockets, stop: make(chan struct{})}
	for _, socket := range sockets {
		a.running.Go(func() { a.accept(socket, take) })
	}
	return a
}

func (a *acceptor) accept(socket net.Listener, take func(net.Conn)) {
	for {
		client, err := socket.Accept()
		if err == nil {
			take(client)
			continue
		}
		select {
		case <-time.After(acceptPause):
		case <-a.stop:
			return
		}
	}
}

func (a *acceptor) Addr() net.Addr { return a.addr }

func (a *acceptor) Destroy() {
	close(a.stop)
	for _, socket := range a.sockets {
		_ = socket.Close()
	}
	a.running.Wait()
}

// Greet runs the exchange with which a socket becomes a wire. The socket's calls fail once ctx has ended,
// and it is closed unless a wire is returned.
func Greet(ctx context.Context, socket net.Conn, exchange func() (Wire, error)) (Wire, error) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = socket.SetDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	wire, err := exchange()
	if stopped := stop(); !stopped {
		<-interrupted
		_ = socket.SetDeadline(time.Time{})
		if err != nil {
			err = fmt.Errorf("the peer did not finish setting up the link: %w", ctx.Err())
		}
	}
	if err != nil {
		_ = socket.Close()
	}
	return wire, err
}
