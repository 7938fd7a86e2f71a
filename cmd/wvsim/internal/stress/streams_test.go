package stress

import (
	"strings"
	"testing"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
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
