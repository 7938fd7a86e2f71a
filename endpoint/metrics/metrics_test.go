package metrics

import (
	"bytes"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func fixed(s endpoint.Stats) prometheus.Collector {
	return newCollector(func() endpoint.Stats { return s }, nil)
}

// number gives each integer in v a value of its own, and records it by its path.
func number(v reflect.Value, path string, values map[string]float64) {
	switch {
	case v.Type() == reflect.TypeFor[endpoint.Histogram]():
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			if field.Anonymous {
				number(value, path, values)
			} else {
				number(value, path+field.Name, values)
			}
		}
	case v.Kind() == reflect.Array:
		for i := 1; i < v.Len(); i++ { // 0 is NotStuck
			number(v.Index(i), path+strconv.Itoa(i), values)
		}
	default:
		n := int64(len(values) + 1)
		values[path] = float64(n)
		if v.Type() == reflect.TypeFor[time.Duration]() {
			n *= int64(time.Second)
		}
		v.SetInt(n)
	}
}

// scrape returns the values by name, followed by that of a label which the series has of its own.
func scrape(t require.TestingT, c prometheus.Collector) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(c))
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			name := family.GetName()
			for _, label := range m.Label {
				if label.GetName() != "provider" && label.GetName() != "transport" {
					name += " " + label.GetValue()
				}
			}
			if m.Histogram == nil {
				values[name] = m.Gauge.GetValue() + m.Counter.GetValue()
			}
		}
	}
	return values
}

func TestEveryFieldHasItsSeries(t *testing.T) {
	fieldOf := map[string]string{
		"wv_endpoints": "Endpoints", "wv_listeners": "Listeners", "wv_regions": "Regions", "wv_cm_ids": "IDs",
		"wv_pending_requests": "Requests", "wv_registered_bytes": "RegisteredBytes", "wv_queue_depth": "QueueDepth",
		"wv_connects_total": "Connects", "wv_accepts_total": "Accepts", "wv_rejects_total": "Rejects",
		"wv_backlog_drops_total": "BacklogDrops", "wv_flush_waits_total": "FlushWaits", "wv_grants": "Grants",
		"wv_recv_pools": "RecvPools", "wv_undelivered_total": "Undelivered", "wv_unreceived_messages_total": "Unreceived",
		"wv_no_receive_total": "NoReceive", "wv_oldest_pending_seconds": "Oldest", "wv_requested_endpoints": "Requested",
		"wv_pushing_back_endpoints local": "PushingBack", "wv_pushing_back_endpoints peer": "PeerPushingBack",
		"wv_buffered_bytes": "BufferedBytes", "wv_over_budget_endpoints": "OverBudget",
		"wv_held_messages": "HeldMessages", "wv_held_bytes": "HeldBytes", "wv_lingering_connections": "Lingering",
		"wv_recv_pool_buffers": "PoolsBuffers", "wv_recv_pool_free_buffers": "PoolsFree",
		"wv_recv_pool_queued_messages": "PoolsQueued", "wv_empty_recv_pools": "PoolsEmpty",
		"wv_links_on_path shm": "LinksOnSharedMemory", "wv_links_on_path rdma": "LinksOnRDMA", "wv_links_on_path tcp": "LinksOnTCP",
		"wv_link_wire_changes_total": "LinksWireChanges", "wv_link_steps_down_total": "LinksStepsDown",
		"wv_links": "LinksOpen", "wv_links_established_total": "LinksEstablished", "wv_links_broken_total": "LinksBroken",
		"wv_link_direct_bytes_total": "LinksDirectBytes", "wv_link_copied_bytes_total": "LinksCopiedBytes",
	}
	for cause, field := range map[string]string{
		"refused": "Refused", "rejected": "Rejected", "timed_out": "TimedOut", "cancelled": "Cancelled", "unreachable": "Unreachable",
		"access": "Access", "protocol": "Protocol", "device_removed": "DeviceRemoved", "bad_memory": "BadMemory", "limit": "Limit", "tls": "TLS", "other": "Other",
	} {
		fieldOf["wv_failures_total "+cause] = "Failures" + field
	}
	for kind, field := range map[string]string{"send": "Sends", "recv": "Recvs", "write": "Writes", "read": "Reads", "atomic": "Atomics"} {
		fieldOf["wv_transfers_total "+kind] = "Traffic" + field + "Transfers"
		fieldOf["wv_transferred_bytes_total "+kind] = "Traffic" + field + "Bytes"
	}
	for reason, index := range map[string]endpoint.Stuck{
		"reads_held_up": endpoint.ReadsHeldUp, "no_pool_buffer": endpoint.NoPoolBuffer, "not_receiving": endpoint.NotReceiving,
		"peer_not_receiving": endpoint.PeerNotReceiving, "no_answer": endpoint.NoAnswer,
	} {
		fieldOf["wv_stuck_endpoints "+reason] = "Stuck" + strconv.Itoa(int(index))
	}
	var s endpoint.Stats
	want, got := map[string]float64{}, map[string]float64{}
	number(reflect.ValueOf(&s).Elem(), "", want)
	for name, value := range scrape(t, fixed(s)) {
		got[fieldOf[name]] = value
	}
	assert.Equal(t, want, got)
}

func TestHistogram(t *testing.T) {
	h := endpoint.Histogram{Counts: [26]int64{0: 1, 10: 2, 25: 4}, Sum: 90 * time.Second}
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { out <- histogram(h) })))
	families, err := registry.Gather()
	require.NoError(t, err)
	got := families[0].Metric[0].Histogram
	assert.EqualValues(t, 7, got.GetSampleCount())
	assert.EqualValues(t, 90, got.GetSampleSum())
	require.Len(t, got.Bucket, 25)
	for i, want := range map[int][2]float64{0: {1e-6, 1}, 9: {512e-6, 1}, 10: {1024e-6, 3}, 24: {16.777216, 3}} {
		assert.Equal(t, want, [2]float64{got.Bucket[i].GetUpperBound(), float64(got.Bucket[i].GetCumulativeCount())})
	}
}

func TestProvidersShareARegistry(t *testing.T) {
	pair := (&testnet.Net{Driver: testnet.Fabric(t, sim.Config{}), Host: "127.0.0.1"}).Pair(t)
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(NewCollector(pair.Client, "client")))
	require.NoError(t, registry.Register(NewCollector(pair.Server, "server")))
	require.Error(t, registry.Register(NewCollector(pair.Server, "client")), "the name is taken")
	require.NoError(t, pair.Client.Close())

	assert.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP wv_connects_total Connects that succeeded.
# TYPE wv_connects_total counter
wv_connects_total{provider="client",transport="sim"} 1
wv_connects_total{provider="server",transport="sim"} 0
`), "wv_connects_total"))
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestTheManualHasEverySeriesAndNoOther(t *testing.T) {
	manual, err := os.ReadFile("../../docs/operations.md")
	require.NoError(t, err)
	names := map[string]bool{"wv_connect_duration_seconds": true}
	for series := range scrape(t, fixed(endpoint.Stats{})) {
		name, label, labelled := strings.Cut(series, " ")
		names[name] = true
		assert.True(t, !labelled || bytes.Contains(manual, []byte("`"+label+"`")), series)
	}
	documented := map[string]bool{}
	for _, name := range regexp.MustCompile(`wv_[a-z_]+`).FindAll(manual, -1) {
		documented[string(name)] = true
	}
	assert.Equal(t, names, documented)
}
