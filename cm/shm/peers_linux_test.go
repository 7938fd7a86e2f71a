package shm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// roles are what a child can do. Each prints a line once it is ready.
var roles = map[string]func(argument string){
	"server":                   serverRole(Driver{}, os.Geteuid()),
	"other-user":               serverRole(Driver{}, otherUser),
	"other-user-allowing-root": serverRole(Driver{AllowUsers: []int{0}}, otherUser),
	"server-allowing-overflow": serverRole(Driver{AllowUsers: []int{overflowUser()}}, os.Geteuid()),
	"nobody":                   serverRole(Driver{}, overflowUser()),
	"dial":                     dialRole,
	"nobody-dial": func(addr string) {
		must(0, syscall.Seteuid(overflowUser()))
		dialRole(addr)
	},
	"storm": func(addr string) {
		stormData()
		fmt.Println("ready")
		_ = storm(forever, must(endpoint.Open(Driver{}, endpoint.Config{})), addr)
	},
}

const otherUser = 54321

func dialRole(addr string) {
	_, err := must(endpoint.Open(Driver{}, endpoint.Config{})).Dial(forever, addr, cm.Params{})
	fmt.Println(err)
}

func serverRole(d Driver, user int) func(addr string) {
	return func(addr string) {
		if user != os.Geteuid() {
			must(0, syscall.Seteuid(user))
		}
		p := must(endpoint.Open(d, endpoint.Config{}))
		ln := must(p.Listen(addr))
		fmt.Println(ln.Addr())
		serve(p, ln)
	}
}

var forever = context.Background()

// The private data that asks serve for something other than an idle connection.
const (
	wantEcho       = "echo"   // of messages up to echoSize; the reply is a region of that size
	wantSink       = "sink"   // like echo, but only empty messages are answered
	wantExit       = "exit"   // after sending lastWords
	wantRejectExit = "reject" // and then exit
	wantFreeExit   = "free"   // and then exit
	echoSize       = 3 << 20  // more than a connection holds for a slow receiver
)

func lastWords() [][]byte { return [][]byte{noise(1, 10), noise(2, 1200<<10), noise(3, 50<<10), nil} }

func noise(seed uint64, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(b) // never fails
	return b
}

// serve returns when the listener is closed and its connections have ended.
func serve(p *endpoint.Provider, ln *endpoint.Listener) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for {
		ep, err := ln.GetRequest(forever)
		if err != nil {
			return
		}
		switch want := string(ep.PrivateData()); want {
		case wantEcho, wantSink:
			wg.Go(func() { echo(p, ep, want == wantEcho) })
		case wantExit:
			_ = ep.Accept(cm.Params{}).Wait(forever)
			for _, message := range lastWords() {
				_ = ep.Send(message).Wait(forever)
			}
			syscall.Exit(0)
		case wantRejectExit:
			_ = ep.Reject([]byte("bye"))
			syscall.Exit(0)
		case wantFreeExit:
			_ = ep.Accept(cm.Params{}).Wait(forever)
			ep.Free()
			syscall.Exit(0)
		default:
			ep.Accept(cm.Params{PrivateData: ep.PrivateData()})
			ep.NotifyDisconnect().OnComplete(func(error) { ep.Free() })
		}
	}
}

func echo(p *endpoint.Provider, ep *endpoint.Endpoint, all bool) {
	defer ep.Free()
	region, err := p.Alloc(echoSize, cm.RemoteRead|cm.RemoteWrite)
	if err != nil {
		return
	}
	defer func() { _ = region.Close() }()
	current, next := make([]byte, echoSize), make([]byte, echoSize)
	in, after := ep.Recv(current), ep.Recv(next)
	for err = ep.Accept(cm.Params{PrivateData: must(region.Remote().MarshalBinary())}).Wait(forever); err == nil; {
		if err = in.Wait(forever); err == nil && (all || in.N() == 0) {
			err = ep.Send(current[:in.N()]).Wait(forever)
		}
		in, after = after, ep.Recv(current)
		current, next = next, current
	}
}

// serveHere serves on a new provider in this process, and returns the address.
func serveHere(t testing.TB, d Driver, addr string) (*endpoint.Provider, string) {
	t.Helper()
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	p := provider(t, d)
	ln, err := p.Listen(addr)
	require.NoError(t, err)
	wg.Go(func() { serve(p, ln) })
	return p, ln.Addr().String()
}

func dial(t testing.TB, p *endpoint.Provider, addr, want string) *endpoint.Endpoint {
	t.Helper()
	ep, err := p.Dial(forever, addr, cm.Params{PrivateData: []byte(want)})
	require.NoError(t, err)
	return ep
}

var errWrongData = errors.New("wrong data")

// exchange moves data through an echo connection with each kind of transfer.
func exchange(ctx context.Context, ep *endpoint.Endpoint, data []byte) error {
	var remote cm.Remote
	if err := remote.UnmarshalBinary(ep.PrivateData()); err != nil {
		return errors.Join(errWrongData, err)
	}
	echoed, read := make([]byte, len(data)), make([]byte, len(data))
	err := irp.WaitAll(ctx, ep.Recv(echoed), ep.Send(data), ep.Write(data, remote), ep.Read(read, remote))
	if err == nil && (!bytes.Equal(data, echoed) || !bytes.Equal(data, read)) {
		return errWrongData
	}
	return err
}

var stormData = sync.OnceValue(func() []byte { return noise(0, echoSize) })

// storm keeps connections in every state, until each of its goroutines meets an error.
func storm(ctx context.Context, p *endpoint.Provider, addr string) error {
	data := stormData()
	var wg sync.WaitGroup
	var errs [4]error
	for i := range errs {
		wg.Go(func() {
			want := []string{"", wantEcho}[i%2]
			for err := &errs[i]; *err == nil; {
				var ep *endpoint.Endpoint
				if ep, *err = p.Dial(ctx, addr, cm.Params{PrivateData: []byte(want)}); *err != nil {
					return
				}
				for n := rand.N(20); n > 0 && want == wantEcho && *err == nil; n-- {
					*err = exchange(ctx, ep, data[:echoSize>>rand.N(20)])
				}
				ep.Free()
			}
		})
	}
	wg.Wait()
	return errors.Join(errs[:]...)
}
