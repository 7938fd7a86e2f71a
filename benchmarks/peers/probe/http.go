package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
)

func measureHTTP(p probe) (figures, error) {
	client := http.Client{Transport: &http.Transport{
		DialContext:         func(context.Context, string, string) (net.Conn, error) { return p.connect() },
		MaxIdleConnsPerHost: p.Count,
	}}
	defer client.CloseIdleConnections()
	return rates(p.MeasureCalls(func(request, reply []byte) error {
		response, err := client.Post("http://localhost/", "application/octet-stream", bytes.NewReader(request))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK || response.ContentLength != int64(len(reply)) {
			return fmt.Errorf("the response is %q with %d bytes, want %d", response.Status, response.ContentLength, len(reply))
		}
		_, err = io.ReadFull(response.Body, reply)
		return err
	}))
}

// serveHTTP reuses its buffers, since the collector's work would hide the network's.
func serveHTTP(p probe) net.Addr {
	bodies := sync.Pool{New: func() any { return new(make([]byte, p.Size)) }}
	server := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := bodies.Get().(*[]byte)
		defer bodies.Put(body)
		if _, err := io.ReadFull(r.Body, *body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(p.Size))
		_, _ = w.Write(*body) // The client reports a failure.
	})}
	ln := must(p.listen())
	go func() { _ = server.Serve(ln) }() // The client reports a failure.
	return ln.Addr()
}
