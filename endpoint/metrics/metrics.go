// Package metrics exports a provider's [endpoint.Stats] to Prometheus.
//
// Every series has the labels provider and transport. Those that end in _total are
// counters, and the rest are gauges, apart from the histogram.
//
//	wv_endpoints, wv_listeners, wv_regions   not yet freed or closed
//	wv_recv_pools                            receive pools not yet closed
//	wv_cm_ids                                CM ids not yet destroyed
//	wv_pending_requests                      requests not yet complete
//	wv_registered_bytes                      registered memory
//	wv_queue_depth                           work items queued or running
//	wv_connects_total, wv_accepts_total      handshakes that succeeded
//	wv_rejects_total                         this side's calls of Reject
//	wv_backlog_drops_total                   requests refused for lack of room
//	wv_flush_waits_total                     Frees that waited for a device call
//	wv_undelivered_total                     connections that may have lost completed transfers
//	wv_unreceived_messages_total             messages that had arrived and were dropped
//	wv_failures_total{cause}                 failed handshakes and broken connections
//	wv_connect_duration_seconds              histogram of successful Connects
//
// The causes are those of [endpoint.Failures]: refused, rejected, timed_out, cancelled,
// unreachable, access, protocol, device_removed and other. The histogram's bounds
// double from 1 microsecond to about 17 seconds.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/wv/wv/endpoint"
)

// NewCollector returns a collector that reads p's Stats once in each scrape, also
// after p is closed. The name is the value of the label provider, so providers with
// different names can share a registry.
func NewCollector(p *endpoint.Provider, name string) prometheus.Collector {
	return newCollector(p.Stats, prometheus.Labels{"provider": name, "transport": p.Limits().Network})
}

func newCollector(stats func() endpoint.Stats, labels prometheus.Labels) prometheus.Collector {
	return prometheus.WrapCollectorWith(labels, prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		collect(stats(), out)
	}))
}

var (
	failures = prometheus.NewDesc("wv_failures_total", "Handshakes that failed and connections that broke.", []string{"cause"}, nil)
	latency  = prometheus.NewDesc("wv_connect_duration_seconds", "Time from call to completion of each successful Connect.", nil, nil)
)

func collect(s endpoint.Stats, out chan<- prometheus.Metric) {
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	for _, m := range []struct {
		name  string
		kind  prometheus.ValueType
		value int64
		help  string
	}{
		{"wv_endpoints", gauge, int64(s.Endpoints), "Endpoints not yet freed, including those in a backlog."},
		{"wv_listeners", gauge, int64(s.Listeners), "Listeners not yet closed."},
		{"wv_regions", gauge, int64(s.Regions), "Memory regions not yet closed."},
		{"wv_recv_pools", gauge, int64(s.RecvPools), "Receive pools not yet closed."},
		{"wv_cm_ids", gauge, int64(s.IDs), "Connection manager ids not yet destroyed."},
		{"wv_pending_requests", gauge, int64(s.Requests), "Requests not yet complete."},
		{"wv_registered_bytes", gauge, s.RegisteredBytes, "Registered memory."},
		{"wv_queue_depth", gauge, int64(s.QueueDepth), "Work items that are queued or running."},
		{"wv_connects_total", counter, s.Connects, "Connects that succeeded."},
		{"wv_accepts_total", counter, s.Accepts, "Accepts that succeeded."},
		{"wv_rejects_total", counter, s.Rejects, "Connection requests that this side rejected."},
		{"wv_backlog_drops_total", counter, s.BacklogDrops, "Connection requests refused because of Backlog or MaxEndpoints."},
		{"wv_flush_waits_total", counter, s.FlushWaits, "Frees that waited for a running device call."},
		{"wv_undelivered_total", counter, s.Undelivered, "Connections whose completed Sends or Writes may not have reached the peer."},
		{"wv_unreceived_messages_total", counter, s.Unreceived, "Messages that had arrived and were dropped before a receive took them."},
	} {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(m.name, m.help, nil, nil), m.kind, float64(m.value))
	}
	f := s.Failures
	for cause, n := range map[string]int64{
		"refused": f.Refused, "rejected": f.Rejected, "timed_out": f.TimedOut, "cancelled": f.Cancelled, "unreachable": f.Unreachable,
		"access": f.Access, "protocol": f.Protocol, "device_removed": f.DeviceRemoved, "other": f.Other,
	} {
		out <- prometheus.MustNewConstMetric(failures, counter, float64(n), cause)
	}
	out <- histogram(s.ConnectLatency)
}

// histogram makes the counts cumulative. The last has no bound, so it is only in +Inf.
func histogram(h endpoint.Histogram) prometheus.Metric {
	var count uint64
	buckets := make(map[float64]uint64)
	for i, n := range h.Counts {
		count += uint64(n)
		if i < len(h.Counts)-1 {
			buckets[float64(time.Microsecond<<i)/float64(time.Second)] = count
		}
	}
	return prometheus.MustNewConstHistogram(latency, count, h.Sum.Seconds(), buckets)
}
