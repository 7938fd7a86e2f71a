package iwarp

import (
	"io"
	"net"
	"testing"

	"github.com/wv/wv/cm/internal/sock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAClientInTheKernelsQueueIsRefused(t *testing.T) {
	ln, err := new(ListenConfig).bind("127.0.0.1:0")
	require.NoError(t, err)
	client, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	sock.Control(ln, func(fd int) { _, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 10_000) })
	closeRefusing(ln)
	answer, _ := io.ReadAll(client) // which ends with a reset
	assert.Equal(t, refusal, answer)
}
