package harness

import (
	"context"
	"strings"
	"time"

	"github.com/wv/wv/endpoint"
)

// settleTime is the longest wait for a link to move up. After that, the note says what is still being set up.
const settleTime = 5 * time.Second

// Path is the way that a connection takes, and why each better one is not in use. It is zero
// on a transport that has no choice.
type Path struct {
	Name string `json:"path,omitzero"`
	Note string `json:"path_note,omitzero"`
}

// PathOf returns the path of a connection at this moment.
func PathOf(ep *endpoint.Endpoint) Path {
	s := ep.Stats()
	return Path{s.Path, s.PathNote}
}

// String returns a sentence.
func (p Path) String() string {
	if p.Note == "" {
		return "The path is " + p.Name + "."
	}
	return "The path is " + p.Name + ". Not in use: " + p.Note + "."
}

// settled reports whether the note has a final reason for the next better path. It is written a moment
// before or after the link moves.
func (p Path) settled() bool {
	if strings.Contains(p.Note, "it is being set up") {
		return false
	}
	switch kind, _, _ := strings.Cut(p.Name, ":"); kind {
	case "tcp":
		return strings.Contains(p.Note, "; rdma: ")
	case "rdma":
		return strings.HasPrefix(p.Note, "shm: ") && !strings.Contains(p.Note, "; rdma: ")
	}
	return p.Note == ""
}

// Settle waits until the links of a client's connections have moved up as far as they can, or ctx ends.
func Settle(ctx context.Context, endpoints ...*endpoint.Endpoint) {
	ctx, cancel := context.WithTimeout(ctx, settleTime)
	defer cancel()
	for _, ep := range endpoints {
		for ctx.Err() == nil && ep.State() == endpoint.Connected && !PathOf(ep).settled() {
			time.Sleep(200 * time.Microsecond)
		}
	}
}
