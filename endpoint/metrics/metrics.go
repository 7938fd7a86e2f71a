// Package metrics shows what a provider is doing: as Prometheus metrics, and as a page that lists
// its endpoints, worst first.
//
// Every series has the labels provider and transport, and none has a label for each connection.
// Each has its own help text, and docs/operations.md goes from symptom to metric to remedy.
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

const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue

var (
	transfers   = labelled("wv_transfers_total", "kind", "This side's transfers that succeeded. Each piece of a batch is one.")
	transferred = labelled("wv_transferred_bytes_total", "kind", "Bytes of this side's transfers that succeeded.")
	failures    = labelled("wv_failures_total", "cause", "Handshakes that failed, connections that broke, and clients turned away.")
	stuck       = labelled("wv_stuck_endpoints", "reason", "Endpoints that have been waiting for a second or more.")
	pushingBack = labelled("wv_pushing_back_endpoints", "side", "Endpoints on which this side, or the peer, takes no more for now.")
	onPath      = labelled("wv_links_on_path", "path", "Links of auto, by the path that they take now.")
	oldest      = prometheus.NewDesc("wv_oldest_pending_seconds", "Age of the oldest pending request that is no receive.", nil, nil)
	latency     = prometheus.NewDesc("wv_connect_duration_seconds", "Time from call to completion of each successful Connect.", nil, nil)
)

func labelled(name, label, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{label}, nil)
}

func collect(s endpoint.Stats, out chan<- prometheus.Metric) {
	for _, m := range plainSeries(&s) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(m.name, m.help, nil, nil), m.kind, float64(m.value))
	}
	for _, k := range byKind(s.Traffic) {
		out <- prometheus.MustNewConstMetric(transfers, counter, float64(k.Transfers), k.Kind)
		out <- prometheus.MustNewConstMetric(transferred, counter, float64(k.Bytes), k.Kind)
	}
	for cause, n := range s.Failures.ByCause() {
		out <- prometheus.MustNewConstMetric(failures, counter, float64(n), cause)
	}
	for reason, n := range byReason(s.Waiting) {
		out <- prometheus.MustNewConstMetric(stuck, gauge, float64(n), reason)
	}
	out <- prometheus.MustNewConstMetric(pushingBack, gauge, float64(s.PushingBack), "local")
	out <- prometheus.MustNewConstMetric(pushingBack, gauge, float64(s.PeerPushingBack), "peer")
	out <- prometheus.MustNewConstMetric(onPath, gauge, float64(s.Links.OnSharedMemory), "shm")
	out <- prometheus.MustNewConstMetric(onPath, gauge, float64(s.Links.OnRDMA), "rdma")
	out <- prometheus.MustNewConstMetric(onPath, gauge, float64(s.Links.OnTCP), "tcp")
	out <- prometheus.MustNewConstMetric(oldest, gauge, s.Oldest.Seconds())
	out <- histogram(s.ConnectLatency)
}

// series is one that has no label of its own.
type series struct {
	name  string
	kind  prometheus.ValueType
	value int64
	help  string
}

func plainSeries(s *endpoint.Stats) []series {
	return []series{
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
		{"wv_no_receive_total", counter, s.NoReceive, "Connections that broke because a message found no receive, or an empty pool."},
		{"wv_grants", gauge, int64(s.Grants), "Grants that have not ended."},
		{"wv_requested_endpoints", gauge, int64(s.Requested), "Incoming connections that await Accept or Reject."},
		{"wv_buffered_bytes", gauge, s.BufferedBytes, "Memory that is kept for peers, and counts towards MaxBuffered."},
		{"wv_over_budget_endpoints", gauge, int64(s.OverBudget), "Endpoints whose peer has used up its part of MaxBuffered, and is pushed back."},
		{"wv_held_messages", gauge, int64(s.HeldMessages), "Messages that have arrived and wait for a receive."},
		{"wv_held_bytes", gauge, int64(s.HeldBytes), "Bytes that have arrived and wait for a receive, or for a stream's Read."},
		{"wv_lingering_connections", gauge, int64(s.Lingering), "Connections that have ended, and still deliver completed transfers."},
		{"wv_recv_pool_buffers", gauge, int64(s.Pools.Buffers), "Buffers of all receive pools."},
		{"wv_recv_pool_free_buffers", gauge, int64(s.Pools.Free), "Buffers of receive pools that hold no message."},
		{"wv_recv_pool_queued_messages", gauge, int64(s.Pools.Queued), "Messages and ends that wait for a pool's Next."},
		{"wv_empty_recv_pools", gauge, int64(s.Pools.Empty), "Receive pools with no free buffer."},
		{"wv_links", gauge, int64(s.Links.Open), "Links that exist."},
		{"wv_link_wire_changes_total", counter, s.Links.WireChanges, "Times that a link has gone on over a new wire."},
		{"wv_link_steps_down_total", counter, s.Links.StepsDown, "Those where the new path was of a worse kind."},
		{"wv_links_established_total", counter, s.Links.Established, "Links that were set up."},
		{"wv_links_broken_total", counter, s.Links.Broken, "Links that ended while they carried connections."},
		{"wv_link_direct_bytes_total", counter, s.Links.DirectBytes, "Bytes of transfers on links that a device has moved, with no copy."},
		{"wv_link_copied_bytes_total", counter, s.Links.CopiedBytes, "Bytes of transfers on links that the processors have moved."},
	}
}

// kindCount is the transfers of one kind.
type kindCount struct {
	Kind string
	endpoint.Count
}

func byKind(t endpoint.Traffic) []kindCount {
	return []kindCount{{"send", t.Sends}, {"recv", t.Recvs}, {"write", t.Writes}, {"read", t.Reads}, {"atomic", t.Atomics}}
}

func byReason(w endpoint.Waiting) map[string]int {
	counts := make(map[string]int)
	for i, n := range w.Stuck {
		if reason := endpoint.Stuck(i); reason != endpoint.NotStuck {
			counts[reason.String()] = n
		}
	}
	return counts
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
