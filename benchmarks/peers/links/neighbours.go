package main

import (
	"context"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

const (
	stalledConns = 1000
	bulkSize     = 1 << 20
	bulkInFlight = 8
	smallSize    = 64
)

// neighbours times round trips on a link whose other connections have more to send than the
// server takes. The clock starts while the stalled ones are still using up their credit.
func neighbours(ctx context.Context, addr string, length time.Duration) figures {
	p := must(endpoint.Open(driver, endpoint.Config{}))
	dial := func(role string) *endpoint.Endpoint {
		return must(p.Dial(ctx, addr, cm.Params{PrivateData: []byte(role), AllowDiscard: true}))
	}
	small, bulk, message := dial("echo"), dial("sink"), make([]byte, bulkSize)
	var stalled []*irp.Request
	for range stalledConns {
		stalled = append(stalled, dial("stall").Send(message))
	}

	var sender sync.WaitGroup
	var sent int
	began := time.Now()
	sender.Go(func() {
		sends := make([]*irp.Request, bulkInFlight)
		for ; time.Since(began) < length; sent++ {
			slot := &sends[sent%len(sends)]
			if *slot != nil {
				check((*slot).Wait(ctx))
			}
			*slot = bulk.Send(message)
		}
		check(bulk.Flush().Wait(ctx))
	})
	var trips []time.Duration
	for out, in := make([]byte, smallSize), make([]byte, smallSize); len(trips) == 0 || time.Since(began) < length; {
		start := time.Now()
		check(irp.WaitAll(ctx, small.Recv(in), small.Send(out)))
		trips = append(trips, time.Since(start))
	}
	sender.Wait()
	took := time.Since(began)
	if slices.ContainsFunc(stalled, func(r *irp.Request) bool { return r.Err() != irp.ErrPending }) { //nolint:errorlint // Err returns it bare
		log.Fatal("a connection that should be stalled is not")
	}
	check(p.Close())
	slices.Sort(trips)
	micros := func(i int) float64 { return float64(trips[i]) / float64(time.Microsecond) }
	return figures{
		"p50_us": micros(len(trips) / 2), "p99_us": micros(len(trips) * 99 / 100), "max_us": micros(len(trips) - 1),
		"bulk_per_second": float64(sent) / took.Seconds(),
	}
}

// playNeighbour plays the role that the request names. Its goroutines end with their connections.
func playNeighbour(ctx context.Context, ep *endpoint.Endpoint) {
	check(ep.Accept(cm.Params{}).Wait(ctx))
	switch string(ep.PrivateData()) {
	case "echo":
		go func() {
			for buf := make([]byte, smallSize); ep.Recv(buf).Wait(ctx) == nil; {
				_ = ep.Send(buf).Wait(ctx) // the next receive fails too
			}
		}()
	case "sink":
		for range bulkInFlight {
			go func() {
				var err error
				for buf := make([]byte, bulkSize); err == nil; {
					err = ep.Recv(buf).Wait(ctx)
				}
			}()
		}
	}
}
