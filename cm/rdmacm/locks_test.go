//go:build rdma && guest

package rdmacm_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

type stuck struct{ entered, resume chan struct{} }

type stuckID struct {
	cm.ID
	stuck
}

// Post makes a receive's completion wait, as one does that ends a registration.
func (id stuckID) Post(op *cm.Op) error {
	if op.Kind == cm.OpRecv && len(op.Buf) == stuckSize {
		op.Done = stuckCompleter{op.Done, id.stuck}
	}
	return id.ID.Post(op)
}

const stuckSize = 77

type stuckCompleter struct {
	cm.Completer
	stuck
}

func (c stuckCompleter) Complete(n int, err error) {
	close(c.entered)
	<-c.resume
	c.Completer.Complete(n, err)
}

// There are enough connections that some share the stuck one's completion queue.
func TestFreeDoesNotWaitForAnotherEndpointsCompletion(t *testing.T) {
	testnet.Each(t, freeBesideAStuckCompletion)
}

func freeBesideAStuckCompletion(t *testing.T, n *testnet.Net) {
	ctx := testnet.Context(t)
	s := stuck{entered: make(chan struct{}), resume: make(chan struct{})}
	client := wrapped(t, n, defaults, func(id cm.ID) cm.ID { return stuckID{id, s} })
	l := n.Listen(t, n.Provider(t, defaults))
	held, peer := testnet.Connect(t, client, l)
	var others []*endpoint.Endpoint
	for range 6 {
		ep, _ := testnet.Connect(t, client, l)
		ep.Recv(make([]byte, 8))
		others = append(others, ep)
	}
	recv := held.Recv(make([]byte, stuckSize))
	peer.Send([]byte("hello"))
	<-s.entered

	freed := make(chan struct{})
	go func() {
		defer close(freed)
		for _, ep := range others {
			began := time.Now()
			ep.Free()
			assert.Less(t, time.Since(began), 2*time.Second, "Free has waited until its timeout")
		}
	}()
	select {
	case <-freed:
	case <-ctx.Done():
		t.Error("Free waits for another endpoint")
	}
	close(s.resume)
	<-freed
	require.NoError(t, recv.Wait(testnet.Context(t)))
}
