//go:build !linux

package iwarp

import (
	"math"
	"net"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/sock"
)

// socket writes batches through package net, so always on the writer goroutine.
type socket struct {
	tcp stream
	mu  sync.Mutex
}

// recallable is false, since package net keeps a batch's parts while it waits.
const recallable = false

func (s *socket) init(tcp stream) { s.tcp = tcp }

// mss returns the usual segment size on Ethernet.
func (s *socket) mss() int { return 1448 }

func (s *socket) send(b *batch, wait bool) (err error) {
	if wait {
		_, err = (*net.Buffers)(&b.parts).WriteTo(s.tcp)
	}
	return err
}

type vector struct{}

// writeNow leaves it all to a goroutine.
func writeNow(stream, []byte, bool) (int, error) { return 0, nil }

// unacknowledged cannot tell, and takes the peer's own orderly close for its acknowledgement.
func unacknowledged(_ stream, eof bool) (n int, closed bool) {
	if eof {
		return 0, false
	}
	return math.MaxInt, false
}

// peerHasClosed notices a reset. A writer that is under way notices it by itself.
func peerHasClosed(tcp stream, writing bool) bool {
	if writing {
		return false
	}
	_, err := tcp.Write(nil)
	return err != nil
}

// unreadBytes and appendUnread cannot see the socket's input.
func unreadBytes(stream) int { return 0 }

func appendUnread(b []byte, _ stream) []byte { return b }

func delayACKs(sock.Descriptor) {}

type sharedRead struct{}

func (c *conn) read() error { return c.plainRead() }

func (c *conn) Poller() cm.Poller { return nil }

func (c *conn) rest() {}

func (c *conn) openStream() (stream, error) { return c.dialWithNet() }
