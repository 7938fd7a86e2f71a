package perf

import (
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/meter"
	"github.com/wv/wv/irp"
)

// sink is the server's account of one stream of Sends.
type sink struct {
	ep      *endpoint.Endpoint
	credits uint32
	taken   meter.Receipt
	encoded []byte
}

func (s *session) newSink(i int) sink {
	return sink{ep: s.endpoints[i], credits: s.credits, encoded: part(s.receipts, i, meter.ReceiptSize)}
}

// sendReceipt returns credits, so the buffers of the messages taken must be posted again first.
func (s *sink) sendReceipt() error { return s.ep.Send(s.taken.Put(s.encoded)).Wait(forever) }

// receiver takes the Sends of one connection with single calls.
type receiver struct {
	sink
	stream   bool
	buffers  [][]byte
	receives []*irp.Request
}

// newReceiver posts the receives of the i'th endpoint.
func (s *session) newReceiver(i int) *receiver {
	r := &receiver{sink: s.newSink(i), stream: s.Stream}
	for j := range s.buffers {
		buffer := part(s.memory, i*s.buffers+j, s.Size)
		r.buffers, r.receives = append(r.buffers, buffer), append(r.receives, r.ep.Recv(buffer))
	}
	return r
}

// run returns when the connection has ended.
func (r *receiver) run() error {
	for {
		for i := range r.receives {
			if err := r.take(i); err != nil {
				return err
			}
		}
	}
}

// take waits for the i'th receive, echoes or counts its message, and posts it again.
func (r *receiver) take(i int) error {
	if err := r.receives[i].Wait(forever); err != nil {
		return err
	}
	message, due := r.buffers[i][:r.receives[i].N()], false
	if r.stream {
		due = r.taken.Add(message, r.credits)
	} else if err := r.ep.Send(message).Wait(forever); err != nil {
		return err
	}
	r.receives[i] = r.ep.Recv(r.buffers[i])
	if due {
		return r.sendReceipt()
	}
	return nil
}
