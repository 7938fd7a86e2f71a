// Package perf measures the latency and bandwidth of transfers between two providers,
// as perftest does for verbs.
//
// A client describes its [Test] in the private data of a control connection. The [Server]
// answers with an offer, takes the test's own connections on the same port, and keeps their memory
// until the control connection ends.
//
// The loops that move data wait without a context, so that they pay for none. Their owner
// ends them by closing what they wait on.
package perf

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wv/wv/internal/meter"
)

// Op is a way to move data.
type Op uint8

// Conn is the net.Conn of package rdmanet. The others are an endpoint's calls.
const (
	Send Op = iota
	Write
	Read
	Conn
)

// OpNames has each Op's name at its index.
var OpNames = []string{"send", "write", "read", "conn"}

func (o Op) String() string { return OpNames[o] }

// The limits of a [Test].
const (
	MaxSize        = 1 << 30
	MaxConnections = 20_000
	MaxInFlight    = 4096
	MaxPieces      = 4096
)

// Test is one measurement.
type Test struct {
	Op Op
	// Stream measures bandwidth. Otherwise each connection makes one round trip at a time.
	Stream bool
	// Batched uses batches and receive pools in place of an endpoint's single calls.
	Batched bool
	// Size is the bytes in one operation.
	Size        int
	Connections int
	// InFlight is how many operations a stream keeps under way on each connection. A
	// batched stream rounds it up to whole batches, and to at least two.
	InFlight int
	// Pieces is the operations in each batch of a batched stream.
	Pieces int
	// Duration is how long operations are started. A warm-up comes before it.
	Duration time.Duration
}

// forever is the context of the loops that move data.
var forever = context.Background()

// DefaultPieces returns how many operations of size bytes suit one batch.
func DefaultPieces(size int) int { return min(max(1<<20/size, 1), 128) }

// Window returns how many operations are under way at once on one connection.
func (t Test) Window() int {
	switch {
	case !t.Stream || t.Op == Conn:
		return 1
	case t.Batched:
		return t.batches() * t.Pieces
	}
	return t.InFlight
}

// pooled reports whether messages go to receive pools.
func (t Test) pooled() bool { return t.Op == Send && t.Batched }

func (t Test) conns() meter.Conns {
	return meter.Conns{Stream: t.Stream, Size: t.Size, Count: t.Connections, Duration: t.Duration}
}

// part returns the i'th of b's parts of size bytes.
func part(b []byte, i, size int) []byte { return b[i*size:][:size:size] }

func (t Test) batches() int { return max((t.InFlight+t.Pieces-1)/t.Pieces, 2) }

func (t Test) check() error {
	switch {
	case t.Op > Conn:
		return fmt.Errorf("unknown operation %d", uint8(t.Op))
	case t.Op == Conn && t.Batched:
		return errors.New("a net.Conn has no batched calls")
	}
	for _, field := range []struct {
		name        string
		value, most int
	}{
		{"the size", t.Size, MaxSize},
		{"connections", t.Connections, MaxConnections},
		{"operations in flight", t.InFlight, MaxInFlight},
		{"pieces", t.Pieces, MaxPieces},
	} {
		if field.value < 1 || field.value > field.most {
			return fmt.Errorf("%s must be from 1 to %d, not %d", field.name, field.most, field.value)
		}
	}
	return nil
}
