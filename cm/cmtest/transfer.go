package cmtest

import (
	"errors"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
)

// transfer is an Op, and the Completer that holds it to the contract.
type transfer struct {
	cm.Op
	end      *end
	accepted bool // Post has returned nil; guarded by end.mu

	// These also cover the earlier transfers of a chain for which its result stands.
	memory  []cm.Registration
	pushes  bool // there is a Send or Write
	chained bool // there are such transfers, which may succeed although it fails

	done chan struct{}
	n    int
	err  error
}

func (e *end) queue(kind cm.OpKind) *[]*transfer {
	if kind == cm.OpRecv {
		return &e.recvs
	}
	return &e.others
}

// prepare returns a transfer that is not yet posted.
func (e *end) prepare(kind cm.OpKind, b []byte, remote cm.Remote) *transfer {
	t := &transfer{end: e, done: make(chan struct{})}
	t.Op = cm.Op{Kind: kind, Buf: b, Remote: remote, Done: t}
	return t
}

// try posts a transfer. One goroutine at a time may post to each of the two queues.
func (e *end) try(kind cm.OpKind, b []byte, remote cm.Remote) (*transfer, error) {
	t := e.prepare(kind, b, remote)
	return t, e.tryChain(t)
}

// tryChain posts transfers as one chain. Those with no Done have no result to wait for.
func (e *end) tryChain(chain ...*transfer) error {
	var told []*transfer
	pushes := false
	var memory []cm.Registration
	var err error
	for i, t := range chain {
		if i > 0 {
			chain[i-1].Next = &t.Op
		}
		err = errors.Join(err, t.register(&memory))
		pushes = pushes || t.Kind == cm.OpSend || t.Kind == cm.OpWrite
		if t.Done != nil {
			t.memory, t.pushes, t.chained = memory, pushes, i > 0 && chain[i-1].Done == nil
			told, memory, pushes = append(told, t), nil, false
		}
	}
	queue := e.queue(chain[0].Kind)
	e.mu.Lock()
	*queue = append(*queue, told...)
	e.mu.Unlock()

	if err == nil {
		err = e.id.Post(&chain[0].Op)
	}

	for _, t := range told {
		e.mu.Lock()
		t.accepted = err == nil
		refused := err != nil && t.dequeue() >= 0
		e.mu.Unlock()
		if refused {
			t.deregister()
		} else if err != nil {
			e.suite.breach("a %v completed although Post failed with: %w", t.Kind, err)
		}
	}
	return err
}

// register gives t's buffers a Memory if they need one, and adds each to made.
func (t *transfer) register(made *[]cm.Registration) (err error) {
	needed := t.Len() > t.end.suite.limits.MaxUnregistered || t.end.registerAll
	cover := func(b []byte, memory *cm.Registration) {
		if needed && len(b) > 0 && err == nil {
			*memory, err = t.end.device.Register(b, cm.Local)
			if err == nil {
				*made = append(*made, *memory)
			}
		}
	}
	cover(t.Buf, &t.Memory)
	for i := range t.More {
		cover(t.More[i].Buf, &t.More[i].Memory)
	}
	return err
}

// dequeue returns the place that t had in its queue, or -1. It needs end.mu.
func (t *transfer) dequeue() int {
	queue := t.end.queue(t.Kind)
	i := slices.Index(*queue, t)
	if i == 0 {
		*queue = (*queue)[1:]
	} else if i > 0 {
		*queue = slices.Delete(*queue, i, i+1)
	}
	return i
}

func (t *transfer) deregister() {
	for _, memory := range t.memory {
		if err := memory.Close(); err != nil {
			t.end.suite.breach("closing a transfer's Memory: %w", err)
		}
	}
}

// Complete implements [cm.Completer].
func (t *transfer) Complete(n int, err error) {
	e := t.end
	e.sinkCall(t.Kind, func() {
		switch i := t.dequeue(); {
		case i < 0:
			e.suite.breach("a %v completed twice, or after Post failed", t.Kind)
			return
		case i > 0:
			e.suite.breach("a %v completed ahead of %d posted earlier", t.Kind, i)
		case err == nil && !e.connected:
			e.suite.breach("a %v succeeded before EventEstablished", t.Kind)
		case err == nil && t.Kind != cm.OpRecv && n != t.Len():
			e.suite.breach("a %v of %d bytes reported %d", t.Kind, t.Len(), n)
		}
		if err == nil && t.pushes {
			e.unsettled = e.suite.limits.CompletesEarly
		}
		e.maySettle = e.maySettle || t.pushes && t.chained
		t.deregister()
		t.n, t.err = n, err
		close(t.done)
	})
}

func (t *transfer) wait() error {
	if _, err := receive(t.end.suite, t.done, "a "+t.Kind.String()); err != nil {
		return err
	}
	return t.err
}

// succeed waits for success, and returns the bytes moved.
func (t *transfer) succeed() []byte {
	t.end.suite.Helper()
	require.NoError(t.end.suite, t.wait(), "%v of %d bytes", t.Kind, len(t.Buf))
	return t.Buf[:t.n]
}

func (e *end) post(kind cm.OpKind, b []byte, remote cm.Remote) *transfer {
	e.suite.Helper()
	t, err := e.try(kind, b, remote)
	require.NoError(e.suite, err, "posting a %v of %d bytes", kind, len(b))
	return t
}

func (e *end) send(b []byte) *transfer { return e.post(cm.OpSend, b, cm.Remote{}) }
func (e *end) recv(n int) *transfer    { return e.post(cm.OpRecv, make([]byte, n), cm.Remote{}) }

// tell moves one message to peer. That also shows that e's earlier Writes are in place.
func (e *end) tell(peer *end) {
	e.suite.Helper()
	in := peer.recv(8)
	e.send([]byte("hello")).succeed()
	e.suite.same([]byte("hello"), in.succeed(), "message")
}

// repeat moves b again and again, one transfer at a time, until one fails.
func (e *end) repeat(kind cm.OpKind, b []byte, remote cm.Remote, times int) error {
	for range times {
		t, err := e.try(kind, b, remote)
		if err == nil {
			err = t.wait()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
