package auto

import (
	"cmp"
	"context"
	"errors"
	"net"

	"github.com/wv/wv/cm/internal/link"
)

// plainClient has sent something that is no hello, or has stopped within the first word of one.
type plainClient struct {
	tcp   *net.TCPConn
	first []byte
	err   error // of receiveHello
}

// offer turns the client away unless the door takes it. Its error is that of a [link.Answer].
func (c *plainClient) offer(ctx context.Context, door link.Door) error {
	if taken := door.Plain(c.tcp, c.first); taken {
		return nil
	}
	defer c.tcp.Close()
	if !errors.Is(c.err, errNoHello) {
		return cmp.Or(ctx.Err(), c.err)
	}
	// This is the first write, so it does not wait. The client may have gone.
	_ = sendHello(c.tcp, roleRefusal, details{Reason: link.Reason(errPlainClient)})
	return errPlainClient
}
