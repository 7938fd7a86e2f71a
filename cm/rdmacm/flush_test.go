//go:build rdma && guest

package rdmacm_test

import (
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/internal/hook"
	"github.com/wv/wv/tests/testnet"
)

type pausingID struct {
	cm.ID
	pause func()
}

func (id pausingID) Establish() error { return rdmacm.EstablishWithPause(id.ID, id.pause) }

// freeInsideEstablish lets the call go on once Free has returned, or is waiting for it.
func freeInsideEstablish(t *testing.T, noFlush bool) {
	n := rxe(t)
	paused, resume := make(chan struct{}), make(chan struct{})
	pause := func() {
		close(paused)
		<-resume
	}
	pausing := wrapper{driver: n.Driver, wrap: func(id cm.ID) cm.ID { return pausingID{id, pause} }}
	client := (&testnet.Net{Driver: hook.Driver{Driver: pausing, NoFlush: noFlush}}).Provider(t, defaults)
	l := n.Listen(t, n.Provider(t, defaults))
	active, err := client.NewEndpoint()
	require.NoError(t, err)
	connect := active.Connect(l.Addr().String(), cm.Params{})
	passive, err := l.GetRequest(testnet.Context(t))
	require.NoError(t, err)
	passive.Accept(cm.Params{})
	<-paused

	freed := make(chan struct{})
	go func() {
		defer close(freed)
		active.Free()
	}()
	if noFlush {
		<-freed
	} else {
		assert.Eventually(t, func() bool { return client.Stats().FlushWaits == 1 }, testnet.Patience, time.Millisecond)
	}
	close(resume)
	<-freed
	assert.Error(t, connect.Wait(testnet.Context(t)))
	assert.NotErrorIs(t, endOf(t, passive), net.ErrClosed)
	require.NoError(t, client.Close()) // joins the worker that makes the call
}

func TestFlushKeepsTheIDAliveForItsCall(t *testing.T) { freeInsideEstablish(t, false) }

func TestWithoutTheFlushACallUsesADestroyedID(t *testing.T) {
	const inChild = "WV_TEST_NO_FLUSH"
	if os.Getenv(inChild) != "" {
		freeInsideEstablish(t, true)
		return
	}
	n := rxe(t)
	before := baseline(t, n)
	child := exec.CommandContext(testnet.Context(t), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), inChild+"=1")
	output, err := child.CombinedOutput()
	require.Error(t, err, "%s", output)
	assert.Contains(t, string(output), "SIGSEGV")
	assert.Contains(t, string(output), "rdma_init_qp_attr")
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Equal(c, before, countResources(t, n))
	}, testnet.Patience, 100*time.Millisecond)
}
