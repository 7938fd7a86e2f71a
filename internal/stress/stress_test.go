package stress

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/internal/testnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// runRounds runs s until it fails or has done that many rounds.
func runRounds(t *testing.T, s Stress, rounds int64) (*Counts, error) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	counts, driver := new(Counts), s.Driver
	s.Driver = func() cm.Driver {
		if counts.Rounds.Load() == rounds-1 {
			stop()
		}
		return driver()
	}
	return counts, s.Run(ctx, counts)
}

func TestPromisesHold(t *testing.T) {
	for _, transport := range testnet.Transports {
		t.Run(transport.Name, func(t *testing.T) {
			s := Stress{Driver: func() cm.Driver { return transport.Driver(t) }, Listen: transport.Net(t).AnyPort(), Seed: 1}
			counts, err := runRounds(t, s, 30)
			require.NoError(t, err)
			assert.Positive(t, counts.Connections.Load())
			assert.Positive(t, counts.Transfers.Load())
			assert.Positive(t, counts.Disruptions.Load())
			assert.Equal(t, transport.Name == "sim", counts.Faults.Load() > 0)
		})
	}
}

func TestFaultyTransportsAreCaught(t *testing.T) {
	for want, post := range map[string]poster{
		"wrong data in a recv": func(id cm.ID, op *cm.Op) error {
			if op.Kind == cm.OpSend {
				op.Buf = make([]byte, len(op.Buf))
			}
			return id.Post(op)
		},
		"was not in place": func(id cm.ID, op *cm.Op) error {
			if op.Kind == cm.OpWrite {
				op.Buf = make([]byte, len(op.Buf))
			}
			return id.Post(op)
		},
		"a lost message": func(id cm.ID, op *cm.Op) error {
			if op.Kind != cm.OpSend {
				return id.Post(op)
			}
			op.Done.Complete(len(op.Buf), nil)
			id.Disconnect()
			return nil
		},
		"Requests:-": func(id cm.ID, op *cm.Op) error {
			done := op.Done
			op.Done = completer(func(n int, err error) {
				done.Complete(n, err)
				done.Complete(n, err)
			})
			return id.Post(op)
		},
		"failed for no reason": func(cm.ID, *cm.Op) error { return cm.ErrLimit },
	} {
		t.Run(want, func(t *testing.T) {
			_, err := runRounds(t, faulty(post), 100)
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestAHangIsReportedWithStacks(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	s := faulty(func(id cm.ID, op *cm.Op) error {
		<-release
		return id.Post(op)
	})
	s.Patience = 200 * time.Millisecond
	_, err := runRounds(t, s, 100)
	assert.ErrorContains(t, err, "a hang")
	assert.ErrorContains(t, err, "TestAHangIsReportedWithStacks")
}

func TestALeakedGoroutineIsCaught(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	s := faulty(func(id cm.ID, op *cm.Op) error {
		go func() { <-release }()
		return id.Post(op)
	})
	s.Patience = time.Second
	_, err := runRounds(t, s, 5)
	assert.ErrorContains(t, err, "TestALeakedGoroutineIsCaught")
}

// poster stands in for an id's Post.
type poster func(cm.ID, *cm.Op) error

// faulty returns a run on sim in which the client's ids post with post.
func faulty(post poster) Stress {
	return Stress{Listen: "127.0.0.1:0", Seed: 1, Driver: func() cm.Driver { return faultyDriver{sim.NewFabric(sim.Config{}), post} }}
}

type faultyDriver struct {
	cm.Driver
	post poster
}

func (d faultyDriver) Open() (cm.Transport, error) {
	t, err := d.Driver.Open()
	return faultyTransport{t, d.post}, err
}

type faultyTransport struct {
	cm.Transport
	post poster
}

func (t faultyTransport) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := t.Transport.NewID(sink)
	return faultyID{id, t.post}, err
}

type faultyID struct {
	cm.ID
	post poster
}

func (id faultyID) Post(op *cm.Op) error { return id.post(id.ID, op) }
