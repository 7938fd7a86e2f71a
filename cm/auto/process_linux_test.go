package auto

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// peerVariable has a peerConfig for TestPeerProcess.
const peerVariable = "AUTO_TEST_PEER"

type peerConfig struct {
	Dial, Directory string // It listens unless it is to dial.
	PeerTimeout     time.Duration
}

// TestPeerProcess is the other process of the tests here. It prints a line, and then echoes on one connection
// until it is killed or its input ends.
func TestPeerProcess(t *testing.T) {
	var config peerConfig
	if json.Unmarshal([]byte(os.Getenv(peerVariable)), &config) != nil {
		t.Skip("other tests start it")
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	ctx, p := context.Background(), provider(t, Driver{Directory: config.Directory, PeerTimeout: config.PeerTimeout})
	var ep *endpoint.Endpoint
	if config.Dial != "" {
		fmt.Println()
		ep = must(p.Dial(ctx, config.Dial, cm.Params{}))
	} else {
		ln := must(p.Listen(anyPort))
		fmt.Println(ln.Addr())
		ep = must(ln.GetRequest(ctx))
		require.NoError(t, ep.Accept(cm.Params{}).Wait(ctx))
	}
	for b := make([]byte, 1); ep.Recv(b).Wait(ctx) == nil; {
		_ = ep.Send(b).Wait(ctx) // The next receive fails too.
	}
}

type peer struct {
	*exec.Cmd
	addr string
}

func startPeer(t *testing.T, config peerConfig) *peer {
	p := &peer{Cmd: exec.Command(must(os.Executable()), "-test.run=^TestPeerProcess$")}
	p.Env, p.Stderr = append(os.Environ(), peerVariable+"="+string(must(json.Marshal(config)))), os.Stderr
	must(p.StdinPipe())
	out := bufio.NewReader(must(p.StdoutPipe()))
	require.NoError(t, p.Start())
	t.Cleanup(p.kill)
	p.addr = strings.TrimSpace(must(out.ReadString('\n')))
	return p
}

func (p *peer) kill() {
	_ = p.Process.Kill()
	_ = p.Wait()
}

// eachPeer runs the test with a connection to a client and to a server, on each of two paths.
func eachPeer(t *testing.T, peerTimeout time.Duration, test func(*testing.T, *side, *peer)) {
	for _, path := range []Paths{SharedMemory, TCP} {
		for _, role := range []string{"client", "server"} {
			t.Run(fmt.Sprint(role, " on ", path), func(t *testing.T) {
				t.Parallel()
				s, ctx := newSide(t, Driver{Paths: path | TCP, PeerTimeout: peerTimeout}), patient(t)
				var p *peer
				if role == "server" {
					p = startPeer(t, peerConfig{PeerTimeout: peerTimeout})
					s.ep = must(s.Dial(ctx, p.addr, cm.Params{}))
				} else {
					ln := must(s.Listen(anyPort))
					p = startPeer(t, peerConfig{Dial: ln.Addr().String(), PeerTimeout: peerTimeout})
					s.ep = must(ln.GetRequest(ctx))
					require.NoError(t, s.ep.Accept(cm.Params{}).Wait(ctx))
				}
				eventually(t, "the path", func() bool { return s.ep.Stats().Path == path.String() })
				require.NoError(t, irp.WaitAll(ctx, s.ep.Recv(make([]byte, 1)), s.ep.Send([]byte{1})))
				test(t, s, p)
			})
		}
	}
}

func TestCrashIsAnError(t *testing.T) {
	t.Parallel()
	eachPeer(t, time.Hour, func(t *testing.T, s *side, p *peer) {
		waits := p.addr == "" && s.ep.Stats().Path == "tcp" // Only a client can find out by dialling.
		began := time.Now()
		p.kill()
		err := s.ep.NotifyDisconnect().Wait(patient(t))
		t.Logf("after %v: %v", time.Since(began), err)
		require.ErrorIs(t, err, cm.ErrDisconnected)
		assert.Equal(t, waits, strings.Contains(err.Error(), "no wire has come"), err)
	})
}

func TestStoppedPeerCarriesOn(t *testing.T) {
	t.Parallel()
	eachPeer(t, 5*time.Second, func(t *testing.T, s *side, p *peer) {
		require.NoError(t, p.Process.Signal(syscall.SIGSTOP))
		got, before := make([]byte, 1), s.links()
		echo := s.ep.Recv(got)
		s.ep.Send([]byte{2})
		time.Sleep(scale(2*time.Second, 12*time.Second)) // A client gives up its first attempt meanwhile.
		require.NoError(t, p.Process.Signal(syscall.SIGCONT))
		require.NoError(t, echo.Wait(patient(t)))
		assert.Equal(t, []byte{2}, got)
		if *long {
			time.Sleep(time.Second)
			assert.Equal(t, before.WireChanges, s.links().WireChanges, "it keeps its wire")
		}
		s.ep.Free()
		abandon(s)
	})
}
