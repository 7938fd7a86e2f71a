package storm

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/internal/tools/stress"
	"github.com/wv/wv/tests/testnet"
)

func TestSimultaneousConnects(t *testing.T) {
	for name, unanswered := range map[string]bool{"all succeed": false, "Close ends them": true} {
		t.Run(name, func(t *testing.T) {
			testnet.Each(t, func(t *testing.T, n *testnet.Net) {
				// The small sizes are over MaxHandshakes, and on sim over Backlog too.
				burst := stress.Burst{Driver: n.Driver, Listen: n.AnyPort(), Connects: size(200, 8000), Unanswered: unanswered}
				if _, ok := n.Driver.(*sim.Fabric); ok {
					burst.Connects = size(5000, 100_000)
				}
				r, err := burst.Run(testnet.Context(t))
				require.NoError(t, err)
				t.Logf("%d Connects: %+v", burst.Connects, r)
				if *full {
					assert.Less(t, r.Close, 2*time.Second)
				}
			})
		})
	}
}
