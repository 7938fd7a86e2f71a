package iwarp_test

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// socketFile returns a listening socket, as a parent process would pass it on.
func socketFile(t *testing.T, network, addr string) (*os.File, string) {
	ln, err := net.Listen(network, addr)
	require.NoError(t, err)
	defer ln.Close()
	return fileOf(t, ln.(filer)), ln.Addr().String()
}

type filer interface{ File() (*os.File, error) }

func fileOf(t *testing.T, socket filer) *os.File {
	file, err := socket.File()
	require.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func inheriting(t *testing.T, files ...*os.File) *endpoint.Provider {
	return provider(t, iwarp.Driver{ListenConfig: &iwarp.ListenConfig{Inherited: files}})
}

func TestControlsErrorFailsListen(t *testing.T) {
	failure := errors.New("no")
	config := &iwarp.ListenConfig{Control: func(string, string, syscall.RawConn) error { return failure }}
	_, err := provider(t, iwarp.Driver{ListenConfig: config}).Listen("127.0.0.1:0")
	assert.ErrorIs(t, err, failure)
}

func TestAClientWaitsInAnInheritedSocketForTheNextServer(t *testing.T) {
	t.Parallel()
	other, _ := socketFile(t, "tcp", "127.0.0.1:0")
	file, addr := socketFile(t, "tcp", "127.0.0.1:0")
	old, err := inheriting(t, other, file).Listen(addr)
	require.NoError(t, err)
	require.NoError(t, old.Close())
	client := dial(t, old)
	client.write(usualRequest.Marshal())

	p := inheriting(t, other, file)
	next, err := p.Listen(addr)
	require.NoError(t, err)
	ep, err := next.GetRequest(testnet.Context(t))
	require.NoError(t, err)
	require.NoError(t, ep.Accept(cm.Params{}).Wait(testnet.Context(t)))
	assert.False(t, client.readFrame(true).Rejected)
	assert.NotEqual(t, addr, listen(t, p).Addr().String(), "another address gets a new socket")
}

// A FIN would pass for an orderly end, were the process to die.
func TestASocketFromAnInheritedListenerIsAbortive(t *testing.T) {
	file, addr := socketFile(t, "tcp", "127.0.0.1:0")
	client, err := net.Dial("tcp", addr)
	silent := newPeer(t, client, err)
	config := &iwarp.ListenConfig{Inherited: []*os.File{file}}
	_, err = provider(t, iwarp.Driver{ListenConfig: config, RequestTimeout: 1}).Listen(addr)
	require.NoError(t, err)
	_, err = io.ReadAll(silent)
	assert.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestAnInheritedSocketThatWasMadeBlockingCloses(t *testing.T) {
	file, addr := socketFile(t, "tcp", "127.0.0.1:0")
	p := inheriting(t, file)
	l, err := p.Listen(addr)
	require.NoError(t, err)
	testnet.Connect(t, p, l)
	require.NoError(t, syscall.SetNonblock(int(file.Fd()), false))
	testnet.Connect(t, p, l)
	assert.NoError(t, l.Close())
}

func TestWhatCannotBeInheritedIsNamed(t *testing.T) {
	unix, _ := socketFile(t, "unix", t.TempDir()+"/s")
	_, addr := socketFile(t, "tcp", "127.0.0.1:0")
	c, err := net.Dial("tcp", addr)
	connected := fileOf(t, newPeer(t, c, err))
	plain, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer plain.Close()
	for file, want := range map[*os.File]string{unix: "not a listening TCP", connected: "not a listening TCP", plain: "non-socket", nil: "invalid"} {
		_, err := inheriting(t, file).Listen("127.0.0.1:0")
		assert.ErrorContains(t, err, "Inherited[0]")
		assert.ErrorContains(t, err, want)
	}
}
