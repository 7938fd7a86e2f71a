// Package rping speaks the protocol of rdma-core's rping, in both roles. In each round:
//
//	client                              server
//	advertises its source  ---------->
//	                       <----------  Reads the source, then sends a go-ahead
//	advertises its sink    ---------->
//	                       <----------  Writes the data back, then sends a go-ahead
//
// Each side has one receive posted, so the two stay in lockstep. Both check the data.
//
// It is no part of the API. It is outside wvsim's internal directory only because the transports'
// tests run it against the real rping.
package rping

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// MaxSize is the most bytes in a round.
const MaxSize = 65535

// roundTimeout is how long a peer may take over one round.
const roundTimeout = 10 * time.Second

// mark is the private data of [Ping], by which a server that also has other clients knows it.
// rdma-core's rping sends none, and ignores it.
const mark = "wv ping?"

// IsRequest reports whether private data is that of [Ping].
func IsRequest(data []byte) bool { return bytes.HasPrefix(data, []byte(mark)) }

// ErrData means that a round's bytes were not the ones expected.
var ErrData = errors.New("wrong data")

func checkSize(size, most int64) error {
	if size < 1 || size > most {
		return fmt.Errorf("%w: a size of %d bytes, want 1 to %d", cm.ErrLimit, size, most)
	}
	return nil
}

// fill writes the data of a round: its number, a run of letters, and a NUL.
func fill(b []byte, round int) {
	const first, letters = 'A', 'z' - 'A' + 1
	n := copy(b, fmt.Sprintf("rdma-ping-%d: ", round))
	for i := range b[n:] {
		b[n+i] = byte(first + (round+i)%letters)
	}
	b[len(b)-1] = 0
}

// compare takes slices of one length.
func compare(got, want []byte) error {
	if bytes.Equal(got, want) {
		return nil
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	return fmt.Errorf("%w: byte %d is %#02x, want %#02x", ErrData, i, got[i], want[i])
}

// message is an advertisement: address, key and size, big-endian. A go-ahead has the
// same length, and its content is ignored.
type message [16]byte

func advertise(r cm.Remote) (m message) {
	binary.BigEndian.PutUint64(m[:], r.Addr)
	binary.BigEndian.PutUint32(m[8:], r.Key)
	binary.BigEndian.PutUint32(m[12:], uint32(r.Len))
	return m
}

func (m message) remote() cm.Remote {
	return cm.Remote{
		Addr: binary.BigEndian.Uint64(m[:]),
		Key:  binary.BigEndian.Uint32(m[8:]),
		Len:  uint64(binary.BigEndian.Uint32(m[12:])),
	}
}

// messenger exchanges messages, and keeps one receive posted.
type messenger struct {
	ep   *endpoint.Endpoint
	recv *irp.Request
	in   message
}

// newMessenger must come before Connect or Accept.
func newMessenger(ep *endpoint.Endpoint) *messenger {
	e := &messenger{ep: ep}
	e.recv = ep.Recv(e.in[:])
	return e
}

func (e *messenger) send(ctx context.Context, m message) error { return e.ep.Send(m[:]).Wait(ctx) }

func (e *messenger) receive(ctx context.Context) (message, error) {
	if err := e.recv.Wait(ctx); err != nil {
		return message{}, err
	}
	m := e.in
	if n := e.recv.N(); n != len(m) {
		return m, fmt.Errorf("%w: a message of %d bytes, want %d", cm.ErrProtocol, n, len(m))
	}
	e.recv = e.ep.Recv(e.in[:])
	return m, nil
}

// timed runs one round, within roundTimeout.
func timed(ctx context.Context, round int, run func(context.Context, int) error) error {
	limited, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	err := ctx.Err() // a Wait that need not block does not look at it
	if err == nil {
		err = run(limited, round)
	}
	switch {
	case err == nil:
		return nil
	case limited.Err() != nil && ctx.Err() == nil:
		return fmt.Errorf("round %d: the peer did not finish it within %v: %w", round, roundTimeout, err)
	}
	return fmt.Errorf("round %d: %w", round, err)
}
