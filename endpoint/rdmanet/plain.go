package rdmanet

import (
	"net"

	"github.com/wv/wv/endpoint"
)

// plainClient is a TCP client on its way to Accept. See [ListenConfig.PlainClients].
type plainClient struct{ conn *endpoint.PlainConn }

func (c plainClient) take() (net.Conn, bool) { return c.conn, c.conn.Claim() }

// hasWritten is always true, since its first bytes have shown that it is plain.
func (plainClient) hasWritten() bool { return true }

func (c plainClient) drop() { _ = c.conn.Close() }

// takePlain does not block.
func (l *listener) takePlain(conn *endpoint.PlainConn) {
	c := plainClient{conn}
	if l.config.Check == nil {
		l.add(c)
		return
	}
	l.clients.Go(func() {
		accepted := make(chan bool, 1)
		go func() { // As for any client, a listener that closes does not wait for the check.
			_, accept := l.config.Check(l.checks, conn.RemoteAddr(), nil)
			accepted <- accept
		}()
		select {
		case accept := <-accepted:
			if accept {
				l.add(c)
			} else {
				conn.Reject()
			}
		case <-l.checks.Done():
			c.drop()
		}
	})
}
