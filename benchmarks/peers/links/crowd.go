package main

import (
	"context"
	"log"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// crowd makes n connections, 64 at a time, and closes the provider with all of them open. The
// memory is the growth in peak resident size of whichever process has grown more.
func crowd(ctx context.Context, addr string, n int) figures {
	p, before := must(endpoint.Open(driver, endpoint.Config{})), peakMemory()
	began := time.Now()
	connects := make([]*irp.Request, 64)
	for i := range n + len(connects) {
		slot := &connects[i%len(connects)]
		if *slot != nil {
			check((*slot).Wait(ctx))
		}
		if i < n {
			*slot = must(p.NewEndpoint()).Connect(addr, cm.Params{})
		}
	}
	took, grown := time.Since(began), peakMemory()-before
	if connected := p.Stats().Connects; connected != int64(n) {
		log.Fatalf("%d connections are made, want %d", connected, n)
	}
	asking := must(p.Dial(ctx, addr, cm.Params{PrivateData: []byte("memory?")}))
	grown = max(grown, must(strconv.Atoi(string(asking.PrivateData()))))

	began = time.Now()
	check(p.Close())
	return figures{
		"us_each":       float64(took) / float64(time.Microsecond) / float64(n),
		"bytes_each":    float64(grown) / float64(n),
		"close_seconds": time.Since(began).Seconds(),
	}
}

// joinCrowd accepts every request, and answers one with private data by how much it has grown.
func joinCrowd() func(context.Context, *endpoint.Endpoint) {
	before := peakMemory()
	return func(_ context.Context, ep *endpoint.Endpoint) {
		var answer cm.Params
		if ep.PrivateData() != nil {
			answer.PrivateData = []byte(strconv.Itoa(peakMemory() - before))
		}
		ep.Accept(answer)
	}
}

// peakMemory returns the most bytes that the process has had resident.
func peakMemory() int {
	m := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(must(os.ReadFile("/proc/self/status")))
	if m == nil {
		log.Fatal("/proc/self/status has no VmHWM")
	}
	return must(strconv.Atoi(string(m[1]))) << 10
}
