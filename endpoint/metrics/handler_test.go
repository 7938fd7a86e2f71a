package metrics

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func simulated(t *testing.T) *testnet.Net {
	return &testnet.Net{Driver: testnet.Fabric(t, sim.Config{}), Host: "127.0.0.1"}
}

// It may hold up a Shutdown, and has no error or request to show for that.
func TestALingeringEndpointComesBeforeABusyOne(t *testing.T) {
	lingering := endpoint.ConnStats{Lingering: true}
	busy := endpoint.ConnStats{Oldest: time.Millisecond, Done: endpoint.Traffic{Sends: endpoint.Count{Transfers: 1, Bytes: 1}}}
	assert.Negative(t, worseFirst(lingering, busy))
}

func TestWorstComesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := simulated(t)
		c := n.Pair(t)
		connect := func(l *endpoint.Listener) *endpoint.Endpoint {
			ep, err := c.Client.NewEndpoint()
			require.NoError(t, err)
			ep.Connect(l.Addr().String(), cm.Params{})
			return ep
		}
		for range 300 {
			testnet.Connect(t, c.Client, c.Listener)
		}
		busy, passive := testnet.Connect(t, c.Client, c.Listener)
		passive.Recv(make([]byte, 5))
		busy.Send([]byte("hello"))
		broken, _ := testnet.Connect(t, c.Client, c.Listener)
		broken.Send(nil)
		deaf := n.Listen(t, c.Server)
		for _, pause := range []time.Duration{time.Second, 2 * time.Second, 500 * time.Millisecond} {
			connect(deaf)
			time.Sleep(pause)
		}

		r := getReport(t, c.Client, "limit=5")
		assert.Equal(t, []int{306, 306}, []int{r.Total, r.Matching})
		require.Len(t, r.Endpoints, 5)
		for i, waited := range []float64{3.5, 2.5} {
			want := row{
				ID: uint64(304 + i), Remote: deaf.Addr().String(), State: "connecting", Stuck: "no_answer", Waiting: waited, Oldest: waited, OldestOp: "connect",
				Pending: map[string]count{}, Done: map[string]count{},
			}
			assert.Equal(t, want, r.Endpoints[i])
		}
		assert.Contains(t, r.Endpoints[2].Error, cm.ErrNoReceive.Error())
		assert.Equal(t, 0.5, r.Endpoints[3].Waiting)
		assert.Equal(t, map[string]count{"send": {1, 5}}, r.Endpoints[4].Done)

		body := get(c.Client, "").Body.String()
		assert.Contains(t, body, "100 of 306, worst first")
		assert.True(t, strings.HasSuffix(body, "</html>\n"), "the page is whole")
		r = getReport(t, c.Client, "addr=+"+deaf.Addr().String())
		assert.Len(t, r.Endpoints, 3)
		assert.Empty(t, r.RecentFailures)
		assert.Len(t, getReport(t, c.Client, "limit=9223372036854775807").Endpoints, 306)
		assert.Empty(t, getReport(t, c.Client, "limit=0").Endpoints)
	})
}

func TestPeersBytesStayInert(t *testing.T) {
	const markup = `"><script>alert(1)</script>` + "\x1b[2J\u202e"
	c := simulated(t).Pair(t)
	ep, err := c.Client.NewEndpoint()
	require.NoError(t, err)
	connect := ep.Connect(c.Listener.Addr().String(), cm.Params{PrivateData: []byte("secret")})
	passive, err := c.Listener.GetRequest(testnet.Context(t))
	require.NoError(t, err)
	assert.NotContains(t, get(c.Server, "").Body.String()+get(c.Server, "format=json").Body.String(), "secret")
	require.NoError(t, passive.Reject([]byte(markup)))
	require.Error(t, connect.Wait(testnet.Context(t)))

	for query, shown := range map[string]int{"": 2, "format=JSON": 2, "addr=" + url.QueryEscape(`"><script>alert(1)`): 1} {
		response := get(c.Client, query)
		body := response.Body.String()
		assert.Equal(t, shown, strings.Count(body, "alert(1)"), query)
		for _, active := range []string{"<script", "\x1b", "\u202e"} {
			assert.NotContains(t, body, active, query)
		}
		assert.Contains(t, response.Header().Get("Content-Security-Policy"), "default-src 'none'")
	}
}

func TestThePathIsShownWithItsReasons(t *testing.T) {
	c := (&testnet.Net{Driver: auto.Driver{Paths: auto.TCP}, Host: "127.0.0.1"}).Pair(t)
	require.Eventually(t, func() bool { return c.Server.Endpoints()[0].Stats().PathNote != "" }, testnet.Patience, time.Millisecond)
	r := getReport(t, c.Server, "")
	assert.Equal(t, paths{TCP: 1}, r.Paths)
	assert.Equal(t, "tcp", r.Endpoints[0].Path)
	assert.Contains(t, r.Endpoints[0].PathNote, "shm: the client's Driver.Paths lacks it")

	r.Endpoints[0].PathNote = "<script>" // A server has the note from its client.
	var body strings.Builder
	require.NoError(t, page.Execute(&body, r))
	assert.Contains(t, body.String(), ">tcp<br><small>Not in use: &lt;script&gt;</small>")
	assert.NotContains(t, get(simulated(t).Pair(t).Server, "").Body.String(), "Path")
}

func TestABadQueryIsNamed(t *testing.T) {
	p := simulated(t).Provider(t, endpoint.Config{})
	for query, want := range map[string]string{"limit=-1": `limit is "-1"`, "limit=many": `limit is "many"`, "format=xml": "want html or json"} {
		response := get(p, query)
		assert.Equal(t, http.StatusBadRequest, response.Code)
		assert.Contains(t, response.Body.String(), want)
	}
}

func TestEveryReasonIsExplained(t *testing.T) {
	for reason := range byReason(endpoint.Waiting{}) {
		assert.NotEmpty(t, explanations[reason], reason)
	}
}
