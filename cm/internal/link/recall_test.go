package link_test

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// scene is one large transfer from the client to the server, and a second connection that only watches.
type scene struct {
	*rig
	verb            cm.OpKind
	active, passive *endpoint.Endpoint
	watchers        [2]*endpoint.Endpoint
	own, target     *endpoint.Region // the client's and the server's
	grant           *endpoint.Grant  // of target, or nil if the transfer has the region's key
	posted, recv    *irp.Request
}

var verbs = []cm.OpKind{cm.OpSend, cm.OpWrite, cm.OpRead}

// threePieces is a size that the device moves in three transfers, of which the last has to wait for its turn.
const threePieces = 520 << 10

func (r *rig) newScene(verb cm.OpKind, size int, granted bool) *scene {
	s := &scene{rig: r, verb: verb}
	s.active, s.passive = r.connect()
	s.watchers[0], s.watchers[1] = r.connect()
	own, target := someNoise(size), make([]byte, size)
	if verb == cm.OpRead {
		own, target = target, own
	}
	s.own = r.client.region(own, cm.Local)
	if granted {
		s.target = r.server.region(target, cm.Local)
		s.grant = must(s.target.Grant(s.passive, 0, size, cm.RemoteRead|cm.RemoteWrite))
	} else {
		s.target = r.server.region(target, cm.RemoteRead|cm.RemoteWrite)
	}
	time.Sleep(time.Second) // The link falls quiet.
	return s
}

func (s *scene) post() {
	remote := s.target.Remote()
	if s.grant != nil {
		remote = s.grant.Remote()
	}
	switch s.verb {
	case cm.OpSend:
		s.recv = s.passive.Recv(s.target.Bytes())
		s.posted = s.active.Send(s.own.Bytes())
	case cm.OpWrite:
		s.posted = s.active.Write(s.own.Bytes(), remote)
	default:
		s.posted = s.active.Read(s.own.Bytes(), remote)
	}
}

// sink returns the memory that the transfer fills.
func (s *scene) sink() []byte {
	if s.verb == cm.OpRead {
		return s.own.Bytes()
	}
	return s.target.Bytes()
}

// finish checks that the transfer is done, and exactly once.
func (s *scene) finish() {
	s.Helper()
	s.await(s.posted)
	if s.recv != nil {
		s.await(s.recv)
	}
	next := make([]byte, 8)
	s.await(s.active.Send([]byte("the next")), s.passive.Recv(next))
	require.Equal(s, "the next", string(next))
	require.True(s, bytes.Equal(noise()[:len(s.sink())], s.sink()), "the bytes differ")
}

// interruption is something that a program does in the middle of a scene.
type interruption struct {
	name     string
	atServer bool
	do       func(*scene)
	// goesOn says for which verbs the transfer is still to succeed. With the others the memory is the program's on return.
	goesOn     []cm.OpKind
	endsOthers bool
}

func cancel(req *irp.Request) {
	req.Cancel()
	<-req.Done()
}

var interruptions = []interruption{
	{name: "the client's Free", do: func(s *scene) { s.active.Free() }},
	{name: "the server's Free", atServer: true, do: func(s *scene) { s.passive.Free() }},
	{name: "the client's cancel", do: func(s *scene) { cancel(s.posted) }},
	{name: "the server's cancel", atServer: true, do: func(s *scene) {
		if s.recv != nil {
			cancel(s.recv)
		} else {
			cancel(s.passive.Recv(nil))
			s.passive.Free()
		}
	}},
	{name: "the client's Region.Close", goesOn: verbs, do: func(s *scene) { assert.NoError(s, s.own.Close()) }},
	{name: "the server's Region.Close", atServer: true, goesOn: verbs[:1], do: func(s *scene) { assert.NoError(s, s.target.Close()) }},
	{name: "Grant.Close", atServer: true, goesOn: verbs[:1], do: func(s *scene) { assert.NoError(s, s.grant.Close()) }},
	{name: "the client's Provider.Close", endsOthers: true, do: func(s *scene) { _ = s.client.Close() }},
	{name: "the server's Provider.Close", atServer: true, endsOthers: true, do: func(s *scene) { _ = s.server.Close() }},
	{name: "a cut", goesOn: verbs, do: func(s *scene) { s.cut() }},
}

// trial is an interruption just before one of the calls that the two sides make to their devices.
type trial struct {
	model
	interruption
	verb   cm.OpKind
	step   int
	silent bool // from that step until the interruption has returned, the network delivers nothing
}

var errLate = errors.New("memory was touched after it was given back")

// run reports whether the transfer has that many steps, and whether memory was touched late.
func (tr trial) run(t *testing.T) (reached bool, late error) {
	inRig(t, tr.model, func(r *rig) {
		s := r.newScene(tr.verb, threePieces, tr.name == "Grant.Close" || tr.step%2 == 0)
		var calls atomic.Int32
		held, release := make(chan struct{}), make(chan struct{})
		r.setOnCall(func() {
			if int(calls.Add(1)) == tr.step {
				close(held)
				<-release
			}
		})
		s.post()
		select {
		case <-held:
			reached = true
		case <-time.After(5 * time.Millisecond):
			r.setOnCall(nil)
			s.finish()
			return
		}
		if tr.silent {
			r.fabric.Stall()
		}
		givenBack := make(chan []byte)
		go func() { givenBack <- tr.interrupt(s) }()
		synctest.Wait()
		close(release)
		poisoned := <-givenBack
		r.fabric.Clear()
		time.Sleep(time.Second)

		if poisoned == nil {
			s.finish()
		} else if kept := bytes.Count(poisoned, []byte{poison}); kept != len(poisoned) ||
			&poisoned[0] != &s.sink()[0] && bytes.IndexByte(s.sink(), poison) >= 0 {
			late = errLate
		}
		assert.False(r, r.client.nic.has(s.own.Bytes()) || r.server.nic.has(s.target.Bytes()), "a registration is left")
		if !tr.endsOthers {
			r.works(s.watchers[0], s.watchers[1])
		}
		if tr.name == "a cut" {
			assert.EqualValues(r, 1, r.client.links().WireChanges, "a key of the old wire was tried on the new one")
		} else if !tr.silent && !tr.endsOthers {
			assert.Zero(r, r.client.links().WireChanges, "it has cost the wire")
		}
	})
	return reached, late
}

// interrupt returns the memory that is the program's again, which it has filled with poison, or nil.
func (tr trial) interrupt(s *scene) []byte {
	device, memory := s.client.nic, s.own.Bytes()
	if tr.atServer {
		device, memory = s.server.nic, s.target.Bytes()
	}
	began := time.Now()
	tr.do(s)
	if !tr.endsOthers {
		assert.LessOrEqual(s, time.Since(began), time.Second, "it has waited for the peer")
	}
	usesGrant := tr.name != "Grant.Close" || tr.verb != cm.OpSend
	if tr.name != "a cut" && usesGrant {
		assert.False(s, device.has(memory), "the device still has the memory")
	}
	for _, verb := range tr.goesOn {
		if verb == tr.verb {
			return nil
		}
	}
	memory[0] = poison
	for n := 1; n < len(memory); n *= 2 {
		copy(memory[n:], memory[:n])
	}
	return memory
}

// Without -long, each step gets one of the models, and is silent or not, in turn.
func TestNoByteIsTouchedLateAtAnyStepOfADirectTransfer(t *testing.T) {
	var variants []trial
	for seed := range uint64(5) {
		for _, silent := range []bool{false, true} {
			variants = append(variants, trial{model: model{seed: seed, noWindows: seed == 2 || seed == 4}, silent: silent})
		}
	}
	trials := 0
	for _, in := range interruptions {
		for _, verb := range verbs {
			steps := 0
			for reached := true; reached; steps++ {
				reached = false
				chosen := variants
				if !*link.Long {
					chosen = variants[trials%len(variants):][:1]
				}
				for _, tr := range chosen {
					tr.interruption, tr.verb, tr.step = in, verb, steps+1
					trials++
					name := fmt.Sprintf("%s, %v, step %d, %+v, silent %v", in.name, verb, tr.step, tr.model, tr.silent)
					got, late := tr.run(t)
					require.NoError(t, late, name)
					require.False(t, t.Failed(), name)
					reached = reached || got
				}
			}
			require.Greater(t, steps, 10)
		}
	}
	t.Logf("%d trials", trials)
}

func TestAPlantedLateWriteIsCaught(t *testing.T) {
	tr := trial{model: model{writesLate: true}, interruption: interruptions[1], verb: cm.OpWrite}
	caught := false
	for tr.step = 1; tr.step <= 10; tr.step++ {
		_, late := tr.run(t)
		caught = caught || errors.Is(late, errLate)
	}
	assert.True(t, caught)
}
