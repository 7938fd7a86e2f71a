package link

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

const laneCount = 3

// laned is a switchboard whose targets have several lanes, the last of which may be out of order.
type laned struct {
	*switchboard
	refuses, hangs atomic.Bool
}

func (c *laned) Dial(ctx context.Context, to Target) (Wire, error) {
	switch last := to.Lane == laneCount-1; {
	case last && c.refuses.Load():
		return nil, cm.ErrUnreachable
	case last && c.hangs.Load():
		<-ctx.Done()
		return nil, ctx.Err()
	}
	wire, err := c.switchboard.Dial(ctx, to)
	if err == nil {
		wire.(*First).Lanes = laneCount
	}
	return wire, err
}

func withLanes(t *testing.T, test func(*model, *laned)) {
	inModel(t, overTCP, func(m *model) {
		carrier := &laned{switchboard: m.board}
		m.client.transport.Carrier = carrier
		test(m, carrier)
		assert.Empty(m, m.faults)
	})
}

// loads returns how many connections each lane has.
func (m *model) loads() (loads [laneCount]int) {
	sleep(0)
	t := m.client.transport
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, r := range t.routes {
		loads[key.Lane] = int(r.link.load.Load())
	}
	return loads
}

func TestEachConnectionTakesTheLeastLoadedLane(t *testing.T) {
	for seed := range *seeds {
		withLanes(t, func(m *model, _ *laned) {
			random := rand.New(rand.NewPCG(seed, 0))
			var open [][2]*endpoint.Endpoint
			for range 60 {
				if i := random.IntN(3*len(open) + 1); i < len(open) {
					open[i][0].Free()
					open[i][1].Free()
					open = slices.Delete(open, i, i+1)
					continue
				}
				want := m.loads()
				want[slices.Index(want[:], slices.Min(want[:]))]++
				open = append(open, m.pair(unprepared))
				require.Equal(m, want, m.loads())
			}
			for _, ends := range open {
				ends[0].Free()
			}
			sleep(time.Minute)
			m.client.transport.mu.Lock()
			defer m.client.transport.mu.Unlock()
			assert.Empty(m, m.client.transport.lanes)
			assert.Empty(m, m.client.transport.routes)
		})
	}
}

func TestALaneThatIsOutOfOrderFailsNoConnectAndIsTriedAgain(t *testing.T) {
	for _, hangs := range []bool{false, true} {
		withLanes(t, func(m *model, carrier *laned) {
			carrier.refuses.Store(!hangs)
			carrier.hangs.Store(hangs)
			began := time.Now()
			for range 6 {
				m.pair(unprepared)
			}
			assert.LessOrEqual(m, time.Since(began), attemptInterval)
			assert.Equal(m, [...]int{3, 3, 0}, m.loads())

			carrier.refuses.Store(false)
			carrier.hangs.Store(false)
			sleep(avoidTime)
			m.pair(unprepared)
			assert.Equal(m, [...]int{3, 3, 1}, m.loads())
		})
	}
}

func TestALaneThatDoesNotAnswerGetsNoConnections(t *testing.T) {
	withLanes(t, func(m *model, _ *laned) {
		for range laneCount {
			m.pair(unprepared)
		}
		m.block(true)
		m.line().switches[0].Drop(errReset)
		for range 4 {
			m.pair(unprepared)
		}
		assert.Equal(m, [...]int{1, 3, 3}, m.loads())
	})
}
