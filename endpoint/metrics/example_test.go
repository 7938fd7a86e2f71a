package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/metrics"
)

// Export a provider's figures, and see a refused connection in a scrape.
func Example() {
	p, err := endpoint.Open(sim.NewFabric(sim.Config{}), endpoint.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(p, "storage"))
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) // serve it at /metrics

	_, _ = p.Dial(context.Background(), "127.0.0.1:7471", cm.Params{}) // nobody listens

	scrape := httptest.NewRecorder()
	handler.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.Contains(line, `cause="refused"`) {
			fmt.Print(line)
		}
	}
	// Output: wv_failures_total{cause="refused",provider="storage",transport="sim"} 1
}
