package iwarp

import (
	"io"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/internal/soft"
)

func TestResetThatAWriteHasTakenIsNoFIN(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	near, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	defer near.Close()
	far, err := ln.Accept()
	require.NoError(t, err)
	require.NoError(t, far.(*net.TCPConn).SetLinger(0))
	require.NoError(t, far.Close())
	require.Eventually(t, func() bool { return peerHasClosed(near.(*net.TCPConn), false) }, time.Minute, time.Millisecond)

	var log journal
	c := new(transport).newConn(&log)
	c.tcp, c.Phase, c.writing = near.(*net.TCPConn), soft.Open, true
	var writer sync.WaitGroup
	c.Mu.Lock()
	writer.Go(func() {
		c.Mu.Lock()
		defer c.Mu.Unlock()
		c.onWriteError(syscall.ECONNRESET)
		c.writing = false
		c.idle.Broadcast()
	})
	c.onReadError(io.EOF)
	c.Mu.Unlock()
	writer.Wait()
	assert.ErrorIs(t, c.QP.Err(), syscall.ECONNRESET)
}
