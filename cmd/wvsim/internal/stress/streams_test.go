package stress

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint/rdmanet"
)

// These know that an rdmanet frame starts with its flags, of which 1 ends the stream, and has 5
// bytes before its payload.
func TestFaultyStreamsAreCaught(t *testing.T) {
	const header, end = 5, 1
	for want, post := range map[string]poster{
		"wrong data in a stream": func(id realID, op *cm.Op) error {
			if op.Kind == cm.OpSend {
				clear(op.Buf[header:])
			}
			return id.Post(op)
		},
		"a cut stream ended with io.EOF": func(id realID, op *cm.Op) error {
			if op.Kind == cm.OpSend && len(op.Buf) > header {
				op.Buf = op.Buf[:header]
				op.Buf[0] = end
			}
			return id.Post(op)
		},
		"a stream's silent loss": func(id realID, op *cm.Op) error {
			if op.Kind != cm.OpSend {
				return id.Post(op)
			}
			op.Done.Complete(len(op.Buf), nil)
			id.Disconnect(nil)
			return nil
		},
	} {
		t.Run(want, func(t *testing.T) {
			s := Stress{Listen: "127.0.0.1:0", Patience: time.Minute, Driver: func() cm.Driver {
				return faultyDriver{Driver: sim.NewFabric(sim.Config{}), post: post}
			}}
			for number := range uint64(100) {
				if err := s.runStreams(number, new(Counts)); err != nil && strings.Contains(err.Error(), want) {
					return
				}
			}
			t.Error("no round failed that way")
		})
	}
}

// Bytes in flight are lost with the reader's device. The writer is always told, unless the reader's
// process has died in a way that looks like a Close.
func TestOnlyADeadReaderExcusesAStreamsLoss(t *testing.T) {
	for name, c := range map[string]struct {
		strike func(*host)
		hidden bool
	}{
		"removed": {strike: func(h *host) { h.device.Remove() }},
		"killed":  {strike: (*host).kill, hidden: true},
	} {
		t.Run(name, func(t *testing.T) {
			var told, untold int
			for seed := range uint64(32) {
				synctest.Test(t, func(t *testing.T) {
					writer := strikeReader(t, seed+1, c.strike)
					writer.audit()
					require.NoError(t, writer.round.Err())
					switch {
					case writer.peer.read == writer.written:
					case writer.host.closing.Told:
						told++
					default:
						untold++
					}
				})
			}
			assert.Positive(t, told)
			assert.Equal(t, c.hidden, untold > 0, "%d losses were not reported", untold)
		})
	}
}

// strikeReader plays a stream whose reader's host is struck between a Write and the writer's Close.
// It returns the writer once the providers are closed.
func strikeReader(t *testing.T, seed uint64, strike func(*host)) *streamEnd {
	r := &streamRound{round: Stress{Patience: time.Minute}.newRound("round", seed, 0, new(Counts))}
	r.faulty = true
	fabric := sim.NewFabric(sim.Config{Seed: seed})
	for _, h := range [...]*host{&r.client, &r.server} {
		h.device = fabric.NewDevice()
		require.True(t, r.open(h, h.device))
	}
	writer, reader := r.newEnd(&r.client, "client", 0), r.newEnd(&r.server, "server", 0)
	writer.peer, reader.peer = reader, writer

	listener, err := new(rdmanet.ListenConfig).Listen(r.server.Provider, "127.0.0.1:0")
	require.NoError(t, err)
	dialed, err := new(rdmanet.Dialer).Dial(t.Context(), r.client.Provider, listener.Addr().String())
	require.NoError(t, err)
	accepted, err := listener.Accept()
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	writer.conn, reader.conn = dialed.(*rdmanet.Conn), accepted.(*rdmanet.Conn)

	writer.written, err = dialed.Write(writer.bytesAt(0, 100))
	require.NoError(t, err)
	strike(&r.server)
	writer.endErr = dialed.Close()
	_, reader.readErr = io.Copy((*streamChecker)(reader), accepted)
	require.NoError(t, accepted.Close())
	for _, h := range [...]*host{&r.client, &r.server} {
		h.closing, err = newClosing(h.Provider, h.Close())
		require.NoError(t, err)
	}
	return writer
}
