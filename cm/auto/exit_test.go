package auto

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// exitVariable makes the test binary call answerAndExit. It has a socket's name and an end.
const exitVariable = "AUTO_TEST_EXIT"

// unhurried keeps a loaded machine from passing for a full socket.
func unhurried(d onSocket) onSocket {
	return func(tcp *net.TCPConn) socket {
		s := d(tcp)
		if p, ok := s.(*pump); ok {
			p.roomTime = patience
		}
		return s
	}
}

// answerAndExit prints its address, serves one request, and exits without closing its provider.
func answerAndExit(d cm.Driver, end string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	ln := must(must(endpoint.Open(d, endpoint.Config{})).Listen(anyPort))
	fmt.Println(ln.Addr())
	ep := must(ln.GetRequest(ctx))
	if end == "reject" {
		must(0, ep.Reject([]byte("bye")))
		os.Exit(0)
	}
	must(0, ep.Accept(cm.Params{}).Wait(ctx))
	must(0, ep.Send([]byte("bye")).Wait(ctx))
	if end == "free" {
		ep.Free()
	}
	os.Exit(0)
}

func TestExit(t *testing.T) {
	for socket := range sockets {
		for end, want := range map[string]error{"reject": nil, "free": nil, "crash": cm.ErrDisconnected} {
			t.Run(socket+" "+end, func(t *testing.T) {
				ctx := patient(t)
				cmd := exec.CommandContext(ctx, must(os.Executable()))
				cmd.Env = append(os.Environ(), exitVariable+"="+socket+" "+end, "GORACE=atexit_sleep_ms=0")
				cmd.Stderr = os.Stderr
				out := bufio.NewReader(must(cmd.StdoutPipe()))
				require.NoError(t, cmd.Start())
				ep, err := provider(t, Driver{}).Dial(ctx, strings.TrimSpace(must(out.ReadString('\n'))), cm.Params{})
				require.NoError(t, cmd.Wait())
				if end == "reject" {
					var rejected *cm.RejectError
					require.ErrorAs(t, err, &rejected)
					assert.Equal(t, "bye", string(rejected.Data))
					return
				}
				require.NoError(t, err)
				got := make([]byte, 3)
				require.NoError(t, ep.Recv(got).Wait(ctx))
				assert.Equal(t, "bye", string(got))
				assert.ErrorIs(t, ep.NotifyDisconnect().Wait(ctx), want)
			})
		}
	}
}
