package main

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/meter"
	"github.com/wv/wv/irp"
)

const (
	bulkSize     = 1 << 20
	bulkInFlight = 8
)

// measureNeighbours times round trips on a link with a bulk sender, and with p.n connections that
// have more to send than the server takes. The clock starts while those are still using up their credit.
func measureNeighbours(p probe) (figures, error) {
	dial := func(role string) *endpoint.Endpoint {
		return must(p.provider.Dial(forever, p.addr, cm.Params{PrivateData: []byte(role), AllowDiscard: true}))
	}
	small, bulk, message := dial("echo"), dial("sink"), make([]byte, bulkSize)
	var stalled []*irp.Request
	for range p.n {
		stalled = append(stalled, dial("stall").Send(message))
	}

	var senders sync.WaitGroup
	began := time.Now()
	for range bulkInFlight {
		senders.Go(func() {
			for time.Since(began) < p.Duration {
				check(bulk.Send(message).Wait(forever))
			}
		})
	}
	var trips meter.Histogram
	for out, in, more := make([]byte, p.Size), make([]byte, p.Size), true; more; more = time.Since(began) < p.Duration {
		start := time.Now()
		check(irp.WaitAll(forever, small.Recv(in), small.Send(out)))
		trips.Add(time.Since(start))
	}
	senders.Wait()
	for _, send := range stalled {
		if err := send.Err(); !errors.Is(err, irp.ErrPending) {
			return nil, errors.Join(errors.New("a Send that should be stalled has ended"), err)
		}
	}
	return figures{"p99_us": micros(time.Duration(trips.Quantile(0.99)))}, bulk.Flush().Wait(forever)
}

// serveNeighbours plays the role that each request names.
func serveNeighbours(p probe) net.Addr {
	return p.serveEndpoints(func(ep *endpoint.Endpoint) {
		check(ep.Accept(cm.Params{}).Wait(forever))
		switch string(ep.PrivateData()) {
		case "echo":
			go receiveAll(ep, p.Size, func(message []byte) { _ = ep.Send(message).Wait(forever) }) // The next receive fails too.
		case "sink":
			for range bulkInFlight {
				go receiveAll(ep, bulkSize, func([]byte) {})
			}
		}
	})
}

func receiveAll(ep *endpoint.Endpoint, size int, take func([]byte)) {
	for message := make([]byte, size); ep.Recv(message).Wait(forever) == nil; {
		take(message)
	}
}
