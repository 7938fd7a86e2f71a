package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wv/wv/benchmarks/peers/internal/heap"
)

// idleWork measures what idle connections add to the heap of each process. The first
// connection carries only questions about the server's memory. It is made before the first
// count, so whatever a provider sets up once is left out.
type idleWork struct{ reading bool }

func (w idleWork) work() work { return work{w.measure, w.serve} }

// usage is the memory of one process. Its fields are exported for encoding/binary.
type usage struct{ Heap, Stacks int64 }

func usageAfter(idle time.Duration) (u usage) {
	u.Heap, u.Stacks = heap.After(idle)
	return u
}

// perEnd returns what each of n connections has added since before.
func (u usage) perEnd(before usage, n int) usage {
	return usage{(u.Heap - before.Heap) / int64(n), (u.Stacks - before.Stacks) / int64(n)}
}

// bothUsages counts the memory of both processes at once.
func bothUsages(control net.Conn, idle time.Duration) (client, server usage, err error) {
	if err := binary.Write(control, binary.BigEndian, idle); err != nil {
		return client, server, err
	}
	client = usageAfter(idle)
	err = binary.Read(control, binary.BigEndian, &server)
	return client, server, err
}

func reportUsage(control net.Conn) error {
	for {
		var idle time.Duration
		if err := binary.Read(control, binary.BigEndian, &idle); err != nil {
			return err
		}
		if err := binary.Write(control, binary.BigEndian, usageAfter(idle)); err != nil {
			return err
		}
	}
}

func (w idleWork) measure(o options, dial dialer) (float64, error) {
	control, err := dial()
	if err != nil {
		return 0, err
	}
	defer control.Close()
	clientBefore, serverBefore, err := bothUsages(control, 0)
	if err != nil {
		return 0, err
	}
	var readers sync.WaitGroup
	defer readers.Wait()
	var woken atomic.Bool
	for range o.conns {
		conn, err := dial()
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		if err := checkEcho(conn, o.size); err != nil {
			return 0, err
		}
		if w.reading {
			readers.Go(func() {
				_ = blockInRead(conn) // Any return before the count spoils it.
				woken.Store(true)
			})
		}
	}
	client, server, err := bothUsages(control, o.duration)
	if err != nil {
		return 0, err
	}
	if woken.Load() {
		return 0, errors.New("a Read on an idle connection has returned")
	}
	client, server = client.perEnd(clientBefore, o.conns), server.perEnd(serverBefore, o.conns)
	fmt.Fprintf(os.Stderr, "bytes of a dialed end: %+v, of an accepted end: %+v\n", client, server)
	return float64(max(client.Heap, server.Heap)), nil
}

func (w idleWork) serve(ctx context.Context, o options, ln net.Listener) error {
	var accepted atomic.Int64
	return acceptAll(ln, func(conn net.Conn) error {
		// The client dials no other connection until the first has answered.
		place := accepted.Add(1)
		if place == 1 {
			return reportUsage(conn)
		}
		if err := echoOnce(conn, o.size); err != nil {
			return err
		}
		if w.reading {
			return blockInRead(conn)
		}
		<-ctx.Done()
		return nil
	})
}

func checkEcho(conn net.Conn, size int) error {
	request, reply := make([]byte, size), make([]byte, size)
	_, _ = rand.Read(request) // It never fails.
	if err := exchange(conn, request, reply); err != nil {
		return err
	}
	if !bytes.Equal(request, reply) {
		return errors.New("the echo differs from the request")
	}
	return nil
}

func echoOnce(conn net.Conn, size int) error {
	message := make([]byte, size)
	if _, err := io.ReadFull(conn, message); err != nil {
		return err
	}
	_, err := conn.Write(message)
	return err
}

// blockInRead has a small buffer, since that counts towards the heap.
func blockInRead(conn net.Conn) error {
	_, err := conn.Read(make([]byte, 64))
	return err
}
