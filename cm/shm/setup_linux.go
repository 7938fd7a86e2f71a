package shm

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/shm/internal/mapper"
	"github.com/wv/wv/cm/shm/internal/segment"
	"github.com/wv/wv/internal/cmerr"
	"github.com/wv/wv/internal/guard"
	"github.com/wv/wv/internal/hostport"
)

// segmentName is how /proc/PID/maps shows a segment.
const segmentName = "wv-shm"

// greet sets up the server's side of a link. It needs nothing from the client.
func (l *link) greet() error {
	slabs := l.t.MaxConnections
	fd, err := segment.Create(segmentName, headerSize+slabs*slabSize)
	if err == nil {
		defer func() { _ = unix.Close(fd) }()
		err = l.attach(fd, slabs)
	}
	if err == nil {
		err = guard.Do(l.header.emptyMailboxes)
	}
	if err != nil {
		return errors.Join(err, welcome{verdict: noResources}.send(l.socket))
	}
	l.checkIdleAfter(max(l.t.IdleTimeout, firstRequestTime))
	return welcome{slabs: slabs, ip: l.listener.addr.ip}.send(l.socket, fd)
}

// dial sets up the client's side of a link. Only shut ends its wait for the listener.
func (l *link) dial() error {
	host, port, err := hostport.Split(l.target)
	if err != nil {
		return err
	}
	ips, err := localIPs(host, cm.ErrUnreachable)
	if err != nil {
		return err
	}
	if ips[0].IsUnspecified() {
		ips = loopbacks
	}
	for _, ip := range ips {
		err = l.dialAddress(address{ip, port})
		if !errors.Is(err, cmerr.ErrNoListener) {
			break
		}
	}
	return err
}

func (l *link) dialAddress(to address) error {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: to.socketName()})
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return cmerr.ErrNoListener
	case errors.Is(err, syscall.EAGAIN):
		return cmerr.ErrFull
	case err != nil:
		return err
	}
	if adopted := l.adopt(socket); !adopted {
		return net.ErrClosed
	}
	if err := l.t.checkUser(socket); err != nil {
		return err
	}
	w, fds, err := receiveWelcome(socket)
	for _, fd := range fds {
		defer func() { _ = unix.Close(fd) }()
	}
	if err != nil {
		return err
	}
	if w.ip != to.ip && !w.ip.IsUnspecified() {
		return cmerr.ErrNoListener
	}
	l.remote = to
	err = l.attach(fds[0], w.slabs)
	if errors.Is(err, segment.ErrUnsafe) {
		err = fmt.Errorf("%w: what the listener sent is %w", cm.ErrProtocol, err)
	}
	return err
}

// adopt makes socket the one that shut closes, or closes it if that has happened.
func (l *link) adopt(socket *net.UnixConn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.socket != nil {
		_ = l.socket.Close()
	}
	l.socket = socket
	if l.isShut() {
		_ = socket.Close()
	}
	return !l.isShut()
}

// attach maps the segment, and so opens the link for connections.
func (l *link) attach(fd, slabs int) error {
	raw, err := l.socket.SyscallConn()
	if err != nil {
		return err
	}
	memory, err := segment.Attach(fd, headerSize, slabs*slabSize)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.raw, l.header, l.slabs = raw, headerOf(memory.Header()), slabsOf(memory.Body())
	l.outbox = mailbox{&l.header.tops[l.side].word, l.slabs, l.side}
	l.inbox = mailbox{&l.header.tops[l.side.other()].word, l.slabs, l.side.other()}
	l.reservation = mapper.Reserve[conn](memory, slabSize)
	return nil
}
