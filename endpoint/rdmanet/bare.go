package rdmanet

import (
	"context"
	"net"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/netbuf"
	"github.com/wv/wv/irp"
)

const (
	// maxSend bounds what a Write that times out has to copy. It fills four of iwarp's longest FPDUs
	// or a link's frames.
	maxSend = 251 << 10
	// maxGathered is within every such transport's [cm.Limits.MaxBuffers].
	maxGathered = 1024
	// maxSingles is how many Writes go without a batch. Making one costs a short stream more than it saves.
	maxSingles = 4
)

// bare is the protocol of a transport that pushes back by itself: see [endpoint.Stream]. It sends
// from the caller's buffers, and the transport fills the inbox.
type bare struct {
	*endpoint.Stream
	ep      *endpoint.Endpoint
	batch   *endpoint.Batch
	parts   [][]byte
	singles int
}

func (b *bare) write(ctx context.Context, buffers *net.Buffers) (n int64, queued *irp.Request, err error) {
	for len(*buffers) > 0 && ctx.Err() == nil {
		req, size := b.post(*buffers)
		_ = req.Await(ctx) // Both are looked at below.
		if !complete(req) {
			b.Recall()
			queued = req
		} else if err := req.Err(); err != nil {
			return n, nil, cause(err)
		}
		netbuf.Consume(buffers, size)
		n += int64(size)
	}
	if len(*buffers) > 0 || queued != nil {
		return n, queued, context.Cause(ctx)
	}
	return n, nil, nil
}

// post sends the start of the buffers, which is not empty, and returns its size.
func (b *bare) post(buffers net.Buffers) (req *irp.Request, size int) {
	if len(buffers) == 1 && b.singles < maxSingles {
		b.singles++
		size = min(len(buffers[0]), maxSend)
		return b.ep.Send(buffers[0][:size]), size
	}
	for _, part := range buffers[:min(len(buffers), maxGathered)] {
		part = part[:min(len(part), maxSend-size)]
		b.parts = append(b.parts, part)
		size += len(part)
	}
	if b.batch == nil {
		b.batch = b.ep.NewBatch()
	}
	b.batch.Send(b.parts...)
	clear(b.parts)
	b.parts = b.parts[:0]
	return b.batch.Post(), size
}

func (b *bare) finish(last bool) *irp.Request {
	if last {
		b.Cork()
	}
	return b.ep.Send(nil)
}

func (b *bare) release() {}
