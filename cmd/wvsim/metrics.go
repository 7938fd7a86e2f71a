package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/metrics"
)

// serveMetrics serves the figures of p and of this process, and the page of p's endpoints, at
// addr until stop. If addr is empty, it does nothing.
func serveMetrics(p *endpoint.Provider, addr string) (url string, stop func() error, _ error) {
	if addr == "" {
		return "", func() error { return nil }, nil
	}
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return "", nil, fmt.Errorf("--metrics: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(p, "wvsim"), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /endpoints", metrics.NewHandler(p, "wvsim"))
	mux.Handle("GET /{$}", http.RedirectHandler("/endpoints", http.StatusFound))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second}
	served := make(chan error, 1)
	go func() { served <- server.Serve(ln) }()
	return fmt.Sprintf("http://%v/metrics", ln.Addr()), func() error {
		closed := server.Close()
		if err := <-served; !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("--metrics: %w", err)
		}
		return closed
	}, nil
}
