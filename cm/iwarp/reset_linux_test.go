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
	c.tcp, c.phase, c.writing = near.(*net.TCPConn), open, true
	var writer sync.WaitGroup
	c.mu.Lock()
	writer.Go(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.onWriteError(syscall.ECONNRESET)
		c.stopWriting()
	})
	c.onReadError(io.EOF)
	c.mu.Unlock()
	writer.Wait()
	assert.ErrorIs(t, c.qp.Err(), syscall.ECONNRESET)
}
