package metrics

import (
	"encoding/json"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

func get(p *endpoint.Provider, query string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	NewHandler(p, "test").ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/any/path?"+query, nil))
	return response
}

func getReport(t require.TestingT, p *endpoint.Provider, query string) (r report) {
	require.NoError(t, json.Unmarshal(get(p, "format=json&"+query).Body.Bytes(), &r))
	return r
}

// firstRow returns the page's first row of endpoints.
func firstRow(t require.TestingT, p *endpoint.Provider) string {
	rows := strings.Split(get(p, "").Body.String(), "<tr")
	require.Greater(t, len(rows), 2)
	return rows[2]
}

// finding is what an operator should come to see.
type finding func(*assert.CollectT)

// stuckOn says that ep, and no other of p's, is stuck for that reason.
func stuckOn(p *endpoint.Provider, ep *endpoint.Endpoint, reason string) finding {
	return func(t *assert.CollectT) {
		local, remote := ep.LocalAddr().String(), ep.RemoteAddr().String()
		assert.EqualValues(t, 1, scrape(t, NewCollector(p, "test"))["wv_stuck_endpoints "+reason])
		first := getReport(t, p, "").Endpoints[0]
		assert.Equal(t, []string{local, remote, reason}, []string{first.Local, first.Remote, first.Stuck})
		assert.Equal(t, ep.Stats().ID, first.ID)
		assert.GreaterOrEqual(t, first.Waiting, 1.0)
		for _, want := range []string{local, remote, reason, html.EscapeString(explanations[reason])} {
			assert.Contains(t, firstRow(t, p), want)
		}
	}
}

// broke says that p has had one failure, on its connection with remote.
func broke(p *endpoint.Provider, remote, cause string, err error) finding {
	return func(t *assert.CollectT) {
		assert.EqualValues(t, 1, scrape(t, NewCollector(p, "test"))["wv_failures_total "+cause])
		failures := getReport(t, p, "addr="+url.QueryEscape(remote)).RecentFailures
		require.Len(t, failures, 1)
		assert.Equal(t, []string{remote, cause}, []string{failures[0].Remote, failures[0].Cause})
		_, table, _ := strings.Cut(get(p, "").Body.String(), "Recent failures")
		assert.Contains(t, table, remote)
		assert.Contains(t, table, err.Error())
	}
}

func atLeast(p *endpoint.Provider, series string, least float64) finding {
	return func(t *assert.CollectT) {
		assert.GreaterOrEqual(t, scrape(t, NewCollector(p, "test"))[series], least, series)
	}
}

func pageSays(p *endpoint.Provider, text string) finding {
	return func(t *assert.CollectT) { assert.Contains(t, get(p, "").Body.String(), text) }
}

// expect runs the cases all at once, so that they spend their second of waiting together.
func expect(t *testing.T, cases map[string][]finding) {
	var running sync.WaitGroup
	defer running.Wait()
	for name, findings := range cases {
		test := func(t *testing.T) {
			assert.EventuallyWithT(t, func(t *assert.CollectT) {
				for _, f := range findings {
					f(t)
				}
			}, testnet.Patience, 100*time.Millisecond)
		}
		running.Go(func() { t.Run(name, test) })
	}
}

var megabyte = make([]byte, 1<<20)

// flood sends more than any transport holds.
func flood(ep *endpoint.Endpoint) {
	for range 64 {
		ep.Send(megabyte)
	}
}

// scene is a client and a server, with a healthy connection that is older than the one in trouble.
type scene struct {
	testnet.Pair
	t *testing.T
}

// connect returns a further connection, whose passive side receives from pool unless that is nil.
func (s scene) connect(pool *endpoint.RecvPool) (active, passive *endpoint.Endpoint) {
	ctx := testnet.Context(s.t)
	active, err := s.Client.NewEndpoint()
	require.NoError(s.t, err)
	connect := active.Connect(s.Listener.Addr().String(), cm.Params{})
	passive, err = s.Listener.GetRequest(ctx)
	require.NoError(s.t, err)
	if pool != nil {
		require.NoError(s.t, passive.RecvFrom(pool))
	}
	require.NoError(s.t, irp.WaitAll(ctx, passive.Accept(cm.Params{}), connect))
	return active, passive
}

// clientBroke is for a transfer that the server has refused. siw does not say why.
func (s scene) clientBroke(cause string, err error) finding {
	if s.Client.Limits().HidesFaults {
		cause, err = "other", cm.ErrDisconnected
	}
	return broke(s.Client, s.Listener.Addr().String(), cause, err)
}

// noReceive has nothing of the server, since a device tells only the sender.
func (s scene) noReceive() []finding {
	findings := []finding{s.clientBroke("protocol", cm.ErrNoReceive)}
	if !s.Client.Limits().HidesFaults {
		findings = append(findings, atLeast(s.Client, "wv_no_receive_total", 1))
	}
	return findings
}

var troubles = map[string]func(s scene) []finding{
	"a receiver posts nothing": func(s scene) []finding {
		active, passive := s.connect(nil)
		if !s.Server.Limits().EarlyMessages {
			active.Send([]byte("x"))
			return s.noReceive()
		}
		flood(active)
		return []finding{
			stuckOn(s.Server, passive, "not_receiving"), atLeast(s.Server, "wv_pushing_back_endpoints local", 1), atLeast(s.Server, "wv_held_bytes", 1),
			stuckOn(s.Client, active, "peer_not_receiving"), atLeast(s.Client, "wv_pushing_back_endpoints peer", 1),
			atLeast(s.Client, "wv_oldest_pending_seconds", 1),
		}
	},
	"unreceived messages hold up Reads": func(s scene) []finding {
		if s.Server.Limits().Network != "iwarp" { // On a link, answers pass the messages that wait.
			return nil
		}
		active, passive := s.connect(nil)
		region, err := s.Client.Alloc(8, cm.RemoteRead)
		require.NoError(s.t, err)
		flood(active)
		readOnceFull := func(*assert.CollectT) {
			if stats := passive.Stats(); stats.Stuck == endpoint.NotReceiving && stats.Pending.Reads.Transfers == 0 {
				for range 8 {
					passive.Read(make([]byte, 8), region.Remote())
				}
			}
		}
		return []finding{readOnceFull, stuckOn(s.Server, passive, "reads_held_up"), atLeast(s.Server, "wv_oldest_pending_seconds", 1)}
	},
	"an empty pool": func(s scene) []finding {
		if !s.Server.Limits().RecvPools {
			return nil
		}
		pool, err := s.Server.NewRecvPool(1, 8)
		require.NoError(s.t, err)
		active, passive := s.connect(pool)
		active.Send([]byte("first"))
		_, err = pool.Next(testnet.Context(s.t)) // and it is never released
		require.NoError(s.t, err)
		active.Send([]byte("second"))
		empty := []finding{atLeast(s.Server, "wv_empty_recv_pools", 1), pageSays(s.Server, "0 of 1 buffers are free")}
		if !s.Server.Limits().EarlyMessages {
			return append(empty, s.noReceive()...)
		}
		return append(empty, stuckOn(s.Server, passive, "no_pool_buffer"), atLeast(s.Server, "wv_held_messages", 1))
	},
	"a wrong key": func(s scene) []finding {
		active, passive := s.connect(nil)
		region, err := s.Server.Alloc(8, cm.RemoteRead)
		require.NoError(s.t, err)
		wrong := region.Remote()
		wrong.Key ^= 1
		require.Error(s.t, active.Read(make([]byte, 8), wrong).Wait(testnet.Context(s.t)))
		active.Free()
		_ = passive.NotifyDisconnect().Wait(testnet.Context(s.t))
		passive.Free()
		findings := []finding{s.clientBroke("access", cm.ErrAccess)}
		if !s.Server.Limits().HidesFaults {
			findings = append(findings, broke(s.Server, passive.RemoteAddr().String(), "access", cm.ErrAccess))
		}
		return findings
	},
}

func TestNetPageAndMetricsNameTheTrouble(t *testing.T) {
	t.Parallel()
	cases := map[string][]finding{}
	for _, transport := range testnet.Transports {
		for name, arrange := range troubles {
			n := transport.Net(t)
			n.MayLose = true
			s := scene{n.Pair(t), t}
			if findings := arrange(s); findings != nil {
				cases[transport.Name+"/"+name] = findings
			}
			t.Cleanup(func() { // If both sides end first, neither's Close waits for the other.
				for _, ep := range append(s.Server.Endpoints(), s.Client.Endpoints()...) {
					ep.Free()
				}
			})
		}
	}
	expect(t, cases)
}
