package metrics

import (
	"cmp"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/wv/wv/endpoint"
)

// report is what the page shows, and its JSON.
type report struct {
	Provider  string    `json:"provider"`
	Transport string    `json:"transport"`
	Time      time.Time `json:"time"`

	// These are of the whole provider.
	Total     int              `json:"total"`
	Stuck     map[string]int   `json:"stuck"`
	Failures  map[string]int64 `json:"failures"`
	Pools     pools            `json:"pools"`
	Links     int              `json:"links"`
	Paths     paths            `json:"paths,omitzero"`
	Lingering int              `json:"lingering"`

	// These follow the query.
	Addr           string    `json:"addr"`
	Limit          int       `json:"limit"`
	Matching       int       `json:"matching"`
	Endpoints      []row     `json:"endpoints"`
	RecentFailures []failure `json:"recent_failures"`
}

// paths counts auto's links by the path that they take now, and their changes.
type paths struct {
	SharedMemory int   `json:"shm"`
	RDMA         int   `json:"rdma"`
	TCP          int   `json:"tcp"`
	WireChanges  int64 `json:"wire_changes"`
	StepsDown    int64 `json:"steps_down"`
}

type pools struct {
	Buffers int `json:"buffers"`
	Free    int `json:"free"`
	Queued  int `json:"queued"`
	Empty   int `json:"empty"`
}

// row is one endpoint.
type row struct {
	ID              uint64           `json:"id"`
	OnLink          uint64           `json:"on_link,omitempty"`
	Path            string           `json:"path,omitempty"`
	PathNote        string           `json:"path_note,omitempty"`
	TLS             *peer            `json:"tls,omitempty"`
	Local           string           `json:"local"`
	Remote          string           `json:"remote"`
	State           string           `json:"state"`
	Stuck           string           `json:"stuck"`
	Error           string           `json:"error"`
	Waiting         float64          `json:"waiting_seconds"`
	Oldest          float64          `json:"oldest_pending_seconds"`
	OldestOp        string           `json:"oldest_pending_op"`
	Pending         map[string]count `json:"pending"`
	Done            map[string]count `json:"done"`
	Unreceived      int              `json:"unreceived_messages"`
	UnreceivedBytes int              `json:"unreceived_bytes"`
	PushingBack     bool             `json:"pushing_back"`
	PeerPushingBack bool             `json:"peer_pushing_back"`
	Pooled          bool             `json:"pooled"`
	Lingering       bool             `json:"lingering"`
	Grants          int              `json:"grants"`
}

type count struct {
	Transfers int64 `json:"transfers"`
	Bytes     int64 `json:"bytes"`
}

type failure struct {
	Time   time.Time `json:"time"`
	ID     uint64    `json:"id,omitempty"`
	Local  string    `json:"local"`
	Remote string    `json:"remote"`
	Cause  string    `json:"cause"`
	Error  string    `json:"error"`
}

func newReport(p *endpoint.Provider, name string, q query) *report {
	s := p.Stats()
	r := &report{
		Provider: name, Transport: p.Limits().Network, Time: time.Now().UTC(),
		Total: s.Endpoints, Stuck: byReason(s.Waiting), Failures: s.Failures.ByCause(),
		Pools: pools(s.Pools), Links: s.Links.Open, Lingering: s.Lingering,
		Paths: paths{s.Links.OnSharedMemory, s.Links.OnRDMA, s.Links.OnTCP, s.Links.WireChanges, s.Links.StepsDown},
		Addr:  q.addr, Limit: q.limit, Endpoints: []row{}, RecentFailures: []failure{},
	}
	var worst []endpoint.ConnStats
	worst, r.Matching = worstEndpoints(p, q)
	for i := range worst {
		r.Endpoints = append(r.Endpoints, newRow(&worst[i]))
	}
	for _, f := range p.RecentFailures() {
		if q.matches(f.Local, f.Remote) {
			r.RecentFailures = append(r.RecentFailures, failure{f.Time.UTC(), f.ID, text(f.Local), text(f.Remote), f.Cause, f.Err.Error()})
		}
	}
	return r
}

// HasPaths reports whether the transport has a choice of them, as far as that has shown.
func (r report) HasPaths() bool { return r.Paths != paths{} }

func (q query) matches(local, remote net.Addr) bool {
	return q.addr == "" || strings.Contains(strings.ToLower(text(local)+" "+text(remote)), q.addr)
}

func text(addr net.Addr) string {
	if addr == nil {
		return ""
	}
	return addr.String()
}

// worstEndpoints keeps at most twice the limit at a time, however many endpoints there are.
func worstEndpoints(p *endpoint.Provider, q query) (worst []endpoint.ConnStats, matching int) {
	trim := func() {
		slices.SortStableFunc(worst, worseFirst)
		worst = worst[:min(len(worst), q.limit)]
	}
	for _, ep := range p.Endpoints() {
		s := ep.Stats()
		if !q.matches(s.Local, s.Remote) {
			continue
		}
		matching++
		worst = append(worst, s)
		if len(worst)/2 > q.limit {
			trim()
		}
	}
	trim()
	return worst, matching
}

// worseFirst has those that are stuck, then those that broke or still deliver, then those that wait,
// and then the busiest.
func worseFirst(a, b endpoint.ConnStats) int {
	return cmp.Or(cmp.Compare(severity(&b), severity(&a)), cmp.Compare(waiting(&b), waiting(&a)), cmp.Compare(moved(&b), moved(&a)))
}

func severity(s *endpoint.ConnStats) int {
	switch {
	case s.Stuck != endpoint.NotStuck:
		return 2
	case s.Err != nil || s.Lingering:
		return 1
	}
	return 0
}

func waiting(s *endpoint.ConnStats) time.Duration { return max(s.Oldest, s.Behind) }

func moved(s *endpoint.ConnStats) (bytes int64) {
	for _, k := range byKind(s.Done) {
		bytes += k.Bytes
	}
	return bytes
}

func newRow(s *endpoint.ConnStats) row {
	r := row{
		ID: s.ID, OnLink: s.OnLink, Local: text(s.Local), Remote: text(s.Remote), State: s.State.String(), Stuck: s.Stuck.String(),
		Waiting: waiting(s).Seconds(), Oldest: s.Oldest.Seconds(), OldestOp: s.OldestOp,
		Pending: counts(s.Pending.Traffic), Done: counts(s.Done),
		Unreceived: s.Unreceived, UnreceivedBytes: s.UnreceivedBytes, PushingBack: s.PushingBack, PeerPushingBack: s.PeerPushingBack,
		Pooled: s.Pooled, Lingering: s.Lingering, Grants: s.Grants, Path: s.Path, PathNote: s.PathNote, TLS: newPeer(s.TLS),
	}
	if s.Pending.Flushes > 0 {
		r.Pending["flush"] = count{Transfers: int64(s.Pending.Flushes)}
	}
	if s.Err != nil {
		r.Error = s.Err.Error()
	}
	return r
}

// counts leaves out the kinds that have no transfer.
func counts(t endpoint.Traffic) map[string]count {
	m := make(map[string]count)
	for _, k := range byKind(t) {
		if k.Transfers > 0 {
			m[k.Kind] = count(k.Count)
		}
	}
	return m
}
