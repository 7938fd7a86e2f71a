package perf

import (
	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// link is the client's end of one of a test's connections. As in perftest, all its
// operations use the same memory.
type link struct {
	op      Op
	ep      *endpoint.Endpoint
	out, in []byte
	remote  cm.Remote
	flow    flow // Only a stream of Sends has receipts and credits.
}

// start starts one operation with a single call.
func (l *link) start() *irp.Request {
	switch l.op {
	case Write:
		return l.ep.Write(l.out, l.remote)
	case Read:
		return l.ep.Read(l.in, l.remote)
	}
	return l.ep.Send(l.out)
}

// roundTrip is a Send and its echo, a Write and a Flush, or a Read.
func (l *link) roundTrip() error {
	switch l.op {
	case Send:
		echo := l.ep.Recv(l.in)
		return irp.WaitAll(forever, l.start(), echo)
	case Write:
		return irp.WaitAll(forever, l.start(), l.ep.Flush())
	}
	return l.start().Wait(forever)
}

// stream returns the loop that keeps a sliding window of single calls under way.
func (l *link) stream(inFlight int) loop {
	return func(m *meter) error {
		window := make([]*irp.Request, inFlight)
		for i := 0; m.running(); i++ {
			if i == len(window) {
				i = 0
			}
			if window[i] != nil {
				if err := window[i].Wait(forever); err != nil {
					return err
				}
			}
			if err := l.flow.spend(1); err != nil {
				return err
			}
			window[i] = l.start()
			m.operations++
		}
		if err := irp.WaitAll(forever, window[:min(m.operations, int64(inFlight))]...); err != nil {
			return err
		}
		return l.endStream(m)
	}
}

// endStream returns when the server has all of a stream whose requests are complete.
func (l *link) endStream(m *meter) error {
	switch l.op {
	case Send:
		m.operations++
		return l.flow.sendLast(l.out)
	case Write:
		return l.ep.Flush().Wait(forever)
	}
	return nil
}
