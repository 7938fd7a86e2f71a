package iwarp

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/sock"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
	"github.com/wv/wv/cm/iwarp/internal/mpa"
)

type onComplete func(error)

func (f onComplete) Complete(_ int, err error) { f(err) }

func sendFPDU(msn uint32, offset uint64, size int, last bool) []byte {
	segment := make([]byte, ddp.UntaggedSize+size)
	ddp.Header{Op: ddp.OpSend, MSN: msn, Offset: offset, Last: last}.Put(segment)
	return mpa.FPDU(segment, false)
}

// watchedReader returns an open connection with no tick due, its peer's socket, and a channel
// that tells when the reader is about to sleep. The caller starts the reader.
func watchedReader(t *testing.T) (*conn, net.Conn, <-chan struct{}) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	near, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	far, err := ln.Accept()
	require.NoError(t, err)

	c, sleeps := new(transport).newConn(new(journal)), make(chan struct{}, 1)
	c.tcp, c.Phase, c.heard, c.frame.Reply = near.(*net.TCPConn), soft.Open, true, true
	c.clock.next = time.Now().Add(time.Hour)
	c.QP.Start(4, 4)
	raw, err := c.tcp.SyscallConn()
	require.NoError(t, err)
	c.shared = &sharedRead{raw: raw, onReady: func(fd uintptr) bool {
		done := c.onReadable(fd)
		if !done && len(sleeps) == 0 {
			sleeps <- struct{}{}
		}
		return done
	}}
	sock.Control(c.tcp, func(fd int) { c.shared.fd = fd })
	return c, far, sleeps
}

// The Rest wakes the reader, which finds the Poll reading and sleeps again. The Poll's last read
// leaves input in the socket, and nothing more arrives.
func TestRestDuringAPollsReadStrandsNoInput(t *testing.T) {
	c, peer, sleeps := watchedReader(t)
	rested, received := false, make(chan error, 1)
	// A read has no step at which to stop it, so this completion restores its state for the Rest.
	restInsideRead := func(error) {
		c.reading = true
		c.Mu.Unlock()
		c.Rest()
		<-sleeps
		c.Mu.Lock()
		c.reading, rested = false, true
	}
	require.NoError(t, c.QP.Post(&cm.Op{Kind: cm.OpRecv, Buf: make([]byte, 2*minDirect), Done: onComplete(restInsideRead)}))
	require.NoError(t, c.QP.Post(&cm.Op{Kind: cm.OpRecv, Buf: make([]byte, 1000), Done: onComplete(func(err error) { received <- err })}))

	// Behind a long segment, reads take no more than the inbox's small buffer.
	for start := bytes.NewReader(sendFPDU(1, 0, minDirect, false)); start.Len() > 0; c.consume() {
		c.in.prepare(false)
		require.NoError(t, c.in.read(start))
	}
	var reader sync.WaitGroup
	reader.Go(func() { c.serve() })
	defer reader.Wait()
	defer peer.Close()
	<-sleeps

	c.Poll()
	oneRead := len(c.in.small) - len(sendFPDU(1, 0, 0, true))
	_, err := peer.Write(slices.Concat(sendFPDU(1, minDirect, oneRead, true), sendFPDU(2, 0, 1000, true)))
	require.NoError(t, err)
	for !rested {
		c.Poll()
	}
	select {
	case err := <-received:
		require.NoError(t, err)
	case <-time.After(10 * time.Second):
		t.Fatal("the second message lies unread")
	}
}
