package portmap

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"
)

// A host that has not answered so many requests is taken to have no port mapper.
const tries = 4

// tryTime is how long each request waits for its answer. A test shortens it.
var tryTime = 250 * time.Millisecond

// Query returns the port at which a connection from client reaches server. That is server's own,
// unless its host says otherwise.
func Query(ctx context.Context, client, server netip.AddrPort) (uint16, error) {
	// It is not connected, since a host with several addresses may answer from any of them.
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(client.Addr(), 0)))
	if err != nil {
		return 0, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	mapper := netip.AddrPortFrom(server.Addr(), Port)
	question := message{request, rand.Uint64(), client, server}
	for range tries {
		if _, err := socket.WriteToUDPAddrPort(question.marshal(), mapper); err != nil {
			return 0, err
		}
		answer, ok := awaitAnswer(socket, question.handle)
		if ok && answer.kind == reject {
			break
		}
		if ok {
			answer.kind = ack
			_, _ = socket.WriteToUDPAddrPort(answer.marshal(), mapper) // Without it, the mapper only repeats itself.
			return answer.server.Port(), nil
		}
	}
	return server.Port(), ctx.Err()
}

func awaitAnswer(socket *net.UDPConn, handle uint64) (answer message, ok bool) {
	_ = socket.SetReadDeadline(time.Now().Add(tryTime))
	for b := make([]byte, requestSize); ; {
		n, err := socket.Read(b)
		if err != nil {
			return answer, false
		}
		answer, ok = parse(b[:n])
		if ok && answer.handle == handle && (answer.kind == accept || answer.kind == reject) {
			return answer, true
		}
	}
}
