package main

import (
	"log"
	"net"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// measureCrowd makes p.n connections, p.Count at a time, and closes the provider with all of them open. The
// memory is the growth in peak resident size of whichever process has grown more.
func measureCrowd(p probe) (figures, error) {
	n, before, began := p.n, peakMemory(), time.Now()
	connects := make([]*irp.Request, p.Count)
	for i := range n + len(connects) {
		slot := &connects[i%len(connects)]
		if *slot != nil {
			check((*slot).Wait(forever))
		}
		if i < n {
			*slot = must(p.provider.NewEndpoint()).Connect(p.addr, cm.Params{})
		}
	}
	took, grown := time.Since(began), peakMemory()-before
	if connected := p.provider.Stats().Connects; connected != int64(n) {
		log.Fatalf("%d connections are made, want %d", connected, n)
	}
	asking := must(p.provider.Dial(forever, p.addr, cm.Params{PrivateData: []byte("memory?")}))
	grown = max(grown, must(strconv.Atoi(string(asking.PrivateData()))))

	began = time.Now()
	check(p.provider.Close())
	return figures{
		"us_each":       micros(took) / float64(n),
		"bytes_each":    float64(grown) / float64(n),
		"close_seconds": time.Since(began).Seconds(),
	}, nil
}

// serveCrowd accepts every request, and answers one with private data by how much it has grown.
func serveCrowd(p probe) net.Addr {
	before := peakMemory()
	return p.serveEndpoints(func(ep *endpoint.Endpoint) {
		var answer cm.Params
		if ep.PrivateData() != nil {
			answer.PrivateData = []byte(strconv.Itoa(peakMemory() - before))
		}
		ep.Accept(answer)
	})
}

// peakMemory returns the most bytes that the process has had resident.
func peakMemory() int {
	m := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(must(os.ReadFile("/proc/self/status")))
	if m == nil {
		log.Fatal("/proc/self/status has no VmHWM")
	}
	return must(strconv.Atoi(string(m[1]))) << 10
}
