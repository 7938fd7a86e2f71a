package main

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// The relay holds up to 64 MiB in each direction, which is many times what a millisecond of
// loopback carries. So only processor time and the ends' own windows limit a stream.
const (
	chunkSize = 256 << 10
	maxChunks = 256
)

// chunk is what one Read of the relay took.
type chunk struct {
	bytes [chunkSize]byte
	n     int
	due   time.Time
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

func runRelay(o options) error { return serveParent(o, goNet("tcp", anyPort), serveRelay) }

func serveRelay(_ context.Context, o options, ln net.Listener) error {
	return acceptAll(ln, func(client net.Conn) error {
		server, err := net.Dial("tcp", o.target)
		if err != nil {
			return err
		}
		defer server.Close()
		var ways errgroup.Group
		ways.Go(func() error { return forward(server.(*net.TCPConn), client, o.relay/2) })
		ways.Go(func() error { return forward(client.(*net.TCPConn), server, o.relay/2) })
		return ways.Wait()
	})
}

// forward passes on each byte of from when it is delay old, and then the end of the stream.
// It goes on reading while earlier bytes wait.
func forward(to *net.TCPConn, from net.Conn, delay time.Duration) error {
	line := make(chan *chunk, maxChunks)
	go take(line, from, delay)
	err := deliver(to, line)
	if err != nil {
		_ = from.Close() // This ends take, and the sender learns that its bytes go nowhere.
	}
	for c := range line { // The line is closed when take ends.
		chunks.Put(c)
	}
	return errors.Join(err, to.CloseWrite())
}

func take(line chan<- *chunk, from net.Conn, delay time.Duration) {
	defer close(line)
	for {
		c := chunks.Get().(*chunk)
		n, err := from.Read(c.bytes[:])
		if err != nil {
			return
		}
		c.n, c.due = n, time.Now().Add(delay)
		line <- c
	}
}

func deliver(to net.Conn, line <-chan *chunk) error {
	timer, err := newAlarm()
	if err != nil {
		return err
	}
	defer timer.close()
	for c := range line {
		if err := timer.sleep(time.Until(c.due)); err != nil {
			return err
		}
		if _, err := to.Write(c.bytes[:c.n]); err != nil {
			return err
		}
		chunks.Put(c)
	}
	return nil
}
