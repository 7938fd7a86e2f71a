package link

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

const beyondLinkReadDepth = linkReadDepth/readDepth + 2 // connections

// The responses are slow, so that the requests pile up. Some connections end meanwhile.
func TestEveryReadGetsThroughALinkThatHasItsMost(t *testing.T) {
	inWorld(t, setting{path: path{delay: 10 * time.Millisecond, buffer: 1 << 20}}, func(w *world) {
		region, buf := w.region(w.server, 2<<10), make([]byte, 2<<10)
		eps := make([]*endpoint.Endpoint, 2*beyondLinkReadDepth)
		for i := range eps {
			eps[i], _ = w.connect()
		}
		var reads []*irp.Request
		for i, ep := range eps {
			for range readDepth {
				if read := ep.Read(buf, region.Remote()); i%4 != 0 {
					reads = append(reads, read)
				}
			}
			if i%4 == 0 {
				ep.Free()
			}
		}
		w.await(reads...)
		l := w.onlyLink(w.client)
		l.mu.Lock()
		defer l.mu.Unlock()
		assert.Zero(w, l.ownReads)
	})
}

func TestAClientThatTakesNoResponsesCannotPileUpReads(t *testing.T) {
	inWorld(t, setting{path: path{buffer: 64 << 10}}, func(w *world) {
		raw, remote := w.rawClient(), w.region(w.server, 1<<20).Remote()
		victim := raw.connect()
		for range beyondLinkReadDepth - 1 {
			raw.connect()
		}
		for number := range uint32(beyondLinkReadDepth) {
			read := rawFrame{kind: kindRead, flags: flagLast, number: number + 1, key: remote.Key, offset: remote.Addr, size: 1 << 20}
			raw.send(slices.Repeat([]rawFrame{read}, readDepth)...)
		}
		assert.ErrorContains(w, result(victim.NotifyDisconnect()), "beyond what a link may have outstanding")
	})
}
