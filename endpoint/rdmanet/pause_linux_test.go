package rdmanet

import (
	"context"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

const pausedDials, pausedTimeout = 50, time.Second

func init() {
	roles["dials"] = func(args []string) error {
		p, err := endpoint.Open(iwarp.Driver{}, endpoint.Config{ConnectTimeout: pausedTimeout})
		if err != nil {
			return err
		}
		var dials errgroup.Group
		for range pausedDials {
			dials.Go(func() error {
				_, err := Dial(context.Background(), p, args[0])
				return err
			})
		}
		return dials.Wait()
	}
}

// It runs alone, because all of the dials must reach the listener within their timeout.
func TestAnswerThatCameDuringAPauseBeatsTheTimeout(t *testing.T) {
	var asked sync.WaitGroup
	asked.Add(pausedDials)
	stopped := make(chan struct{})
	k := newLink(t, &testnet.Net{Driver: iwarp.Driver{}, Host: "127.0.0.1"}, ListenConfig{
		Check: func(context.Context, net.Addr, []byte) ([]byte, bool) {
			asked.Done()
			<-stopped
			return nil, true
		},
	})
	client := child(t, "dials", k.addr())
	require.NoError(t, client.Start())
	asked.Wait()
	require.NoError(t, client.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(client.Process.Pid, nil, syscall.WUNTRACED, nil)
	require.NoError(t, err)
	close(stopped)
	time.Sleep(pausedTimeout)
	require.NoError(t, client.Process.Signal(syscall.SIGCONT))
	require.NoError(t, client.Wait())
}
