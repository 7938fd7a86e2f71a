package iwarp_test

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/tests/testnet"
)

// Nobody waits for the Sends, so those that are put off depend on the writer goroutine.
func TestPipelinedSendsShareSystemCalls(t *testing.T) {
	const messages = 5000
	ep, client, _ := accepted(t, listen(t, provider(t, iwarp.Driver{})), usualRequest)
	client.write(message(1, "go"))
	require.NoError(t, ep.Recv(make([]byte, 2)).Wait(testnet.Context(t)))
	for i := range uint32(messages) {
		ep.Send(binary.BigEndian.AppendUint32(nil, i))
	}
	for i := range uint32(messages) {
		_, payload := client.readSegment()
		require.Equal(t, i, binary.BigEndian.Uint32(payload))
	}
	raw, err := client.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		require.NoError(t, err)
		assert.Less(t, int(info.Data_segs_in), messages/2)
	}))
}
