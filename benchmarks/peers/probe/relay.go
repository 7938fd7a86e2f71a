package main

import (
	"errors"
	"net"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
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

// serveRelay passes TCP connections on to p.addr, and adds p.Duration to their round trips.
func serveRelay(p probe) net.Addr {
	runtime.GOMAXPROCS(8) // A goroutine in Nanosleep must not keep the others from running.
	return serveEach(func(p probe, client net.Conn) error {
		server, err := p.connect()
		if err != nil {
			return err
		}
		defer server.Close()
		var ways errgroup.Group
		ways.Go(func() error { return forward(server.(*net.TCPConn), client, p.Duration/2) })
		ways.Go(func() error { return forward(client.(*net.TCPConn), server, p.Duration/2) })
		return ways.Wait()
	})(p)
}

// forward passes on each byte of from when it is delay old, and then the end of the stream.
// It goes on reading while earlier bytes wait.
func forward(to *net.TCPConn, from net.Conn, delay time.Duration) (err error) {
	line := make(chan *chunk, maxChunks)
	go take(line, from, delay)
	for c := range line {
		// time.Sleep can be a millisecond late, which is as much as the relay is to add.
		for wait := time.Until(c.due); wait > 0; wait = time.Until(c.due) {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(wait))), nil) // A signal only ends it early.
		}
		if _, err = to.Write(c.bytes[:c.n]); err != nil {
			_ = from.Close() // This ends take, and the sender learns that its bytes go nowhere.
		}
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
