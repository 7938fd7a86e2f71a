package endpoint

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/irp"
)

// outcomes says, apart from the code's own table, where each input leads. A dash is no change.
var outcomes = [states]string{
	//              connect   accept    reject        disconnect    abort         free  resolved   reply        established ended
	Idle:          "resolving -         -             -             disconnecting freed -          -            -           disconnected",
	resolving:     "-         -         -             disconnecting disconnecting freed connecting -            -           disconnected",
	Connecting:    "-         -         -             disconnecting disconnecting freed -          establishing connected   disconnected",
	establishing:  "-         -         -             disconnecting disconnecting freed -          -            connected   disconnected",
	Requested:     "-         accepting disconnecting -             disconnecting freed -          -            -           disconnected",
	Accepting:     "-         -         -             disconnecting disconnecting freed -          -            connected   disconnected",
	Connected:     "-         -         -             disconnecting disconnecting freed -          -            -           disconnected",
	Disconnecting: "-         -         -             -             -             freed -          -            -           disconnected",
	Disconnected:  "-         -         -             -             -             freed -          -            -           -",
	Freed:         "-         -         -             -             -             -     -          -            -           -",
}

// subject is a real endpoint whose device holds every call that would move it on.
type subject struct {
	*Endpoint
	nic  *sim.Device
	recv *irp.Request
}

const subjectAddr, peerAddr = "subject:1", "peer:1"

var stimuli = [inputs]func(subject){
	onConnect:     func(s subject) { s.Connect(peerAddr, cm.Params{}) },
	onAccept:      func(s subject) { s.Accept(cm.Params{}) },
	onReject:      func(s subject) { _ = s.Reject(nil) },
	onDisconnect:  func(s subject) { s.Disconnect() },
	onAbort:       func(s subject) { s.recv.Cancel() },
	onFree:        func(s subject) { s.Free() },
	onResolved:    func(s subject) { s.nic.Inject(cm.Event{Kind: cm.EventResolved}) },
	onReply:       func(s subject) { s.nic.Inject(cm.Event{Kind: cm.EventReply}) },
	onEstablished: func(s subject) { s.nic.Inject(cm.Event{Kind: cm.EventEstablished}) },
	onEnded:       func(s subject) { s.nic.Inject(cm.Event{Kind: cm.EventEnded}) },
}

func (s subject) apply(in input) State {
	go stimuli[in](s)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// reach brings an endpoint of p to the state.
func reach(t *testing.T, state State, nic *sim.Device, p, peer *Provider) subject {
	s := subject{nic: nic}
	l := must(peer.Listen(peerAddr))
	if state == Requested || state == Accepting {
		own := must(p.Listen(subjectAddr))
		must(peer.NewEndpoint()).Connect(subjectAddr, cm.Params{})
		s.Endpoint = must(own.GetRequest(t.Context()))
	} else {
		s.Endpoint = must(p.NewEndpoint())
	}
	s.recv = s.Recv(nil)
	nic.Hold(map[State]sim.Call{Idle: sim.Resolve, resolving: sim.Resolve, Connecting: sim.Connect, establishing: sim.Establish}[state])
	nic.Hold(sim.Accept)
	switch state {
	case Idle, Requested:
	case resolving, Connecting:
		s.apply(onConnect)
	case Accepting:
		s.apply(onAccept)
	default:
		s.apply(onConnect)
		must(l.GetRequest(t.Context())).Accept(cm.Params{})
		synctest.Wait()
	}
	if state == Disconnected {
		s.Disconnect()
	}
	nic.Hold(sim.Disconnect)
	nic.Hold(sim.Destroy) // so that a freed endpoint still gets events
	switch state {
	case Disconnecting:
		s.apply(onDisconnect)
	case Freed:
		s.apply(onFree)
	default:
	}
	require.Equal(t, state, s.state)
	return s
}

func TestSimEveryPairOfStateAndInput(t *testing.T) {
	for from := Idle; from < states; from++ {
		row := strings.Fields(outcomes[from])
		require.Len(t, row, int(inputs), "the outcomes for %v", from)
		for in := range inputs {
			for _, sync := range []bool{false, true} {
				t.Run(fmt.Sprintf("%v/input %d/sync %v", from, in, sync), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) { tryPair(t, from, in, sync, row[in]) })
				})
			}
		}
	}
}

func tryPair(t *testing.T, from State, in input, sync bool, want string) {
	fabric := sim.NewFabric(sim.Config{})
	nic, config := fabric.NewDevice(), Config{Sync: sync, Workers: 2}
	p, peer := must(Open(nic, config)), must(Open(fabric, config))
	defer func() {
		go func() { _ = p.Close() }()
		synctest.Wait()
		nic.Clear()
		assert.NoError(t, p.Close())
		assert.NoError(t, peer.Close())
		assert.Zero(t, p.Stats().Alive)
		assert.Empty(t, fabric.Violations())
	}()
	s := reach(t, from, nic, p, peer)
	calls := nic.Trace()
	got := s.apply(in)
	if want == "-" {
		assert.Equal(t, from, got)
		assert.Empty(t, calls.Take())
	} else {
		assert.Equal(t, want, got.String())
	}
}
