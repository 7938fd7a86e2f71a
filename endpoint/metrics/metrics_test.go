package metrics

import (
	"reflect"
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
	"github.com/wv/wv/internal/testnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func fixed(s endpoint.Stats) prometheus.Collector {
	return newCollector(func() endpoint.Stats { return s }, nil)
}

// number gives each integer in v a value of its own, and records it by field name.
func number(v reflect.Value, values map[string]float64) {
	for field, value := range v.Fields() {
		switch {
		case field.Type == reflect.TypeFor[endpoint.Histogram]():
		case value.Kind() == reflect.Struct:
			number(value, values)
		default:
			value.SetInt(int64(len(values) + 1))
			values[field.Name] = float64(value.Int())
		}
	}
}

func TestEveryFieldHasItsSeries(t *testing.T) {
	fieldOf := map[string]string{
		"wv_endpoints": "Endpoints", "wv_listeners": "Listeners", "wv_regions": "Regions", "wv_cm_ids": "IDs",
		"wv_pending_requests": "Requests", "wv_registered_bytes": "RegisteredBytes", "wv_queue_depth": "QueueDepth",
		"wv_connects_total": "Connects", "wv_accepts_total": "Accepts", "wv_rejects_total": "Rejects",
		"wv_backlog_drops_total": "BacklogDrops", "wv_flush_waits_total": "FlushWaits",
		"wv_recv_pools": "RecvPools", "wv_undelivered_total": "Undelivered", "wv_unreceived_messages_total": "Unreceived",
		"refused": "Refused", "rejected": "Rejected", "timed_out": "TimedOut", "cancelled": "Cancelled", "unreachable": "Unreachable",
		"access": "Access", "protocol": "Protocol", "device_removed": "DeviceRemoved", "other": "Other",
	}
	var s endpoint.Stats
	want, got := map[string]float64{}, map[string]float64{}
	number(reflect.ValueOf(&s).Elem(), want)

	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(fixed(s)))
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, m := range family.Metric {
			name := family.GetName()
			if len(m.Label) > 0 {
				name = m.Label[0].GetValue()
			}
			if m.Histogram == nil {
				got[fieldOf[name]] = m.Gauge.GetValue() + m.Counter.GetValue()
			}
		}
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
