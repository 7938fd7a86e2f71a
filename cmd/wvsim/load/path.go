package load

import (
	"context"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
)

// scoutData is the private data of the connection that findPath makes.
const scoutData = mark + " path?"

// findPath lets auto's link move up before any clock starts. Other transports have no path to find.
func findPath(ctx context.Context, p *endpoint.Provider, addr string) (harness.Path, error) {
	if p.Limits().Network != "auto" {
		return harness.Path{}, nil
	}
	scout, err := p.Dial(ctx, addr, cm.Params{PrivateData: []byte(scoutData)})
	if ctx.Err() != nil && err != nil {
		return harness.Path{}, nil // An interruption is no failure, and the run sees it too.
	}
	if err != nil {
		return harness.Path{}, err
	}
	defer scout.Free()
	harness.Settle(ctx, scout)
	return harness.PathOf(scout), nil
}
