package perf

import (
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/meter"
	"github.com/wv/wv/irp"
)

// maxReceipts is how many receipts can be on their way. One comes for each half of the
// credits, rounded down, which makes up to three, and one for the last message.
const maxReceipts = 4

// flow is the sender's account of a stream of Sends. The zero value never waits.
type flow struct {
	ep            *endpoint.Endpoint
	credits, sent uint64
	latest        meter.Receipt

	buffers  []byte
	receives [maxReceipts]*irp.Request
	oldest   int
}

// newFlow posts the receives for receipts. See [offer] for credits.
func newFlow(ep *endpoint.Endpoint, buffers []byte, credits uint32) flow {
	f := flow{ep: ep, credits: uint64(credits), buffers: buffers}
	for i := range f.receives {
		f.receives[i] = ep.Recv(part(buffers, i, meter.ReceiptSize))
	}
	return f
}

// spend waits until the server has receives for n more messages. So that a receipt is sure
// to come, n is 1 or at most half of the credits.
func (f *flow) spend(n int) error {
	f.sent += uint64(n)
	for f.credits > 0 && f.sent > f.latest.Messages+f.credits {
		if err := f.takeReceipt(); err != nil {
			return err
		}
	}
	return nil
}

func (f *flow) takeReceipt() error {
	if err := f.receives[f.oldest].Wait(forever); err != nil {
		return err
	}
	buffer := part(f.buffers, f.oldest, meter.ReceiptSize)
	f.latest = meter.ParseReceipt(buffer)
	f.receives[f.oldest] = f.ep.Recv(buffer)
	f.oldest = (f.oldest + 1) % maxReceipts
	return nil
}

// sendLast marks message as the stream's last, sends it, and checks the receipt for it.
func (f *flow) sendLast(message []byte) error {
	if err := f.spend(1); err != nil {
		return err
	}
	message[0] = meter.LastMark
	if err := f.ep.Send(message).Wait(forever); err != nil {
		return err
	}
	for f.latest.Messages < f.sent {
		if err := f.takeReceipt(); err != nil {
			return err
		}
	}
	return f.latest.Confirm(f.sent, message)
}
