package shm

import (
	"errors"
	"math"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
)

// acceptPause is the wait after a failed accept, most likely for want of descriptors.
const acceptPause = 50 * time.Millisecond

type listener struct {
	t         *transport
	addr      address
	sockets   []*net.UnixListener
	stop      chan struct{}
	acceptors sync.WaitGroup

	mu    sync.Mutex
	sink  cm.ListenSink // nil once destroyed
	links []*link       // oldest first; some may have been shut
}

func (t *transport) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	b, err := bind(addr)
	if err != nil {
		return nil, err
	}
	defer b.close() // the listening sockets are duplicates
	ln := &listener{t: t, addr: b.addr, sink: sink, stop: make(chan struct{})}
	for _, bound := range b.sockets {
		socket, err := listenOn(bound)
		if err != nil {
			ln.Destroy()
			return nil, err
		}
		ln.sockets = append(ln.sockets, socket)
	}
	for _, socket := range ln.sockets {
		ln.acceptors.Go(func() { ln.accept(socket) })
	}
	return ln, nil
}

func listenOn(bound *os.File) (*net.UnixListener, error) {
	// The kernel lowers the backlog to its own limit.
	if err := unix.Listen(int(bound.Fd()), math.MaxUint16); err != nil {
		return nil, os.NewSyscallError("listen", err)
	}
	socket, err := net.FileListener(bound)
	if err != nil {
		return nil, err
	}
	return socket.(*net.UnixListener), nil
}

func (ln *listener) Addr() net.Addr { return &ln.addr }

// Destroy retires the links before it frees the port. So by the time that there can
// be a new listener, no client sends requests to this one.
func (ln *listener) Destroy() {
	ln.mu.Lock()
	for _, l := range ln.links {
		l.retire()
	}
	ln.sink, ln.links = nil, nil
	ln.mu.Unlock()
	close(ln.stop)
	for _, socket := range ln.sockets {
		_ = socket.Close()
	}
	ln.acceptors.Wait()
}

func (ln *listener) accept(from *net.UnixListener) {
	for {
		socket, err := from.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			select {
			case <-time.After(acceptPause):
			case <-ln.stop:
			}
		} else if v := ln.admit(socket); v != admitted {
			_ = welcome{verdict: v}.send(socket) // the client may have gone
			_ = socket.Close()
		}
	}
}

// admit starts a link on a new client's socket, or says why not.
func (ln *listener) admit(socket *net.UnixConn) verdict {
	err := ln.t.checkUser(socket)
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if err != nil {
		soft.Drop(ln.sink, nil, err)
		if errors.Is(err, errUnknownUser) {
			return unknownUser
		}
		return wrongUser
	}
	if ln.sink == nil {
		return closing
	}
	if room := ln.makeRoom(); !room {
		soft.Drop(ln.sink, nil, tooManyClients.err())
		return tooManyClients
	}
	l := &link{t: ln.t, side: server, listener: ln, socket: socket, newUntil: time.Now().Add(firstRequestTime)}
	ln.links = append(ln.links, l)
	ln.t.mu.Lock()
	defer ln.t.mu.Unlock()
	ln.t.start(l)
	return admitted
}

// makeRoom reports whether there is room for one more link, for which it may shut an unused one.
// It needs ln.mu.
func (ln *listener) makeRoom() bool {
	ln.links = slices.DeleteFunc(ln.links, (*link).isShut)
	if len(ln.links) < ln.t.MaxClients {
		return true
	}
	for _, l := range ln.links {
		if shut := l.shutIfUnused(); shut {
			return true
		}
	}
	return false
}

// offer reports whether the sink takes c.
func (ln *listener) offer(c *conn, data []byte) bool {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	return c.Offer(ln.sink, c, data)
}
