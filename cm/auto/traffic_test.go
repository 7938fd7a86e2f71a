package auto

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

// side is a provider, its log, and its end of a connection.
type side struct {
	*endpoint.Provider
	ep *endpoint.Endpoint

	mu  sync.Mutex
	log strings.Builder
}

func newSide(t *testing.T, d cm.Driver) *side {
	s := new(side)
	s.Provider = providerWith(t, d, slog.New(slog.NewTextHandler(s, nil)))
	return s
}

func (s *side) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(b)
}

func (s *side) logged() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

func (s *side) links() cm.Links { return s.Stats().Links }

// duo is a client and a server.
type duo struct {
	client, server *side
	ln             *endpoint.Listener
}

func newDuo(t *testing.T, client, server cm.Driver) *duo {
	d := &duo{server: newSide(t, server), client: newSide(t, client)}
	d.ln = must(d.server.Listen(anyPort))
	return d
}

func (d *duo) sides() []*side { return []*side{d.client, d.server} }

func (d *duo) connect(t *testing.T) *duo {
	d.client.ep, d.server.ep = pair(t, d.client.Provider, d.ln)
	return d
}

// proxied returns a duo that is connected through a proxy, which outlives its client.
func proxied(t *testing.T, driver Driver) (*duo, *proxy) {
	d := &duo{server: newSide(t, driver)}
	d.ln = must(d.server.Listen(anyPort))
	p := newProxy(t, d.ln.Addr().String())
	d.client = newSide(t, driver)
	d.client.ep, d.server.ep = connect(t, must(d.client.NewEndpoint()), p.addr, d.ln)
	return d, p
}

// awaitPath waits until both sides are on that path, and their notes have that text.
func (d *duo) awaitPath(t *testing.T, path, note string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		for _, s := range d.sides() {
			stats := s.ep.Stats()
			assert.Equal(t, path, stats.Path, stats.PathNote)
			assert.Contains(t, stats.PathNote, note)
		}
	}, patience, time.Millisecond)
}

// ping has each side send a message.
func (d *duo) ping(t *testing.T) {
	t.Helper()
	a, b := d.client.ep, d.server.ep
	require.NoError(t, irp.WaitAll(patient(t), a.Recv(nil), b.Recv(nil), a.Send(nil), b.Send(nil)))
}

const maxTransfer = 100_000

// worker uses every verb from one side to the other, and checks each result.
type worker struct {
	from, to *endpoint.Endpoint
	granted  cm.Remote
	words    cm.Remote
	random   *rand.Rand
	data     []byte
	rounds   uint64
}

func newWorker(from, to *side, seed uint64) *worker {
	grant := must(must(to.Alloc(maxTransfer, cm.Local)).Grant(to.ep, 0, maxTransfer, cm.RemoteRead|cm.RemoteWrite))
	words := must(to.Alloc(16, cm.RemoteAtomic))
	return &worker{
		from: from.ep, to: to.ep, granted: grant.Remote(), words: words.Remote(),
		random: rand.New(rand.NewPCG(seed, 0)), data: noise(2 * maxTransfer),
	}
}

// round returns how many bytes it has moved.
func (w *worker) round(ctx context.Context) (int, error) {
	size := 1 + w.random.IntN(maxTransfer>>w.random.IntN(12))
	out, received, read := w.data[w.random.IntN(maxTransfer):][:size], make([]byte, size), make([]byte, size)
	var added, swapped uint64
	var imm [cm.ImmediateSize]byte
	b := w.from.NewBatch()
	b.Send(out)
	b.FetchAdd(w.words.Slice(0, 8), 1, &added)
	b.WriteImm(out, w.granted, w.rounds)
	b.CompareSwap(w.words.Slice(8, 16), w.rounds, w.rounds+1, &swapped)
	b.Read(read, w.granted)
	if err := irp.WaitAll(ctx, w.to.Recv(received), w.to.Recv(imm[:]), b.Post()); err != nil {
		return 0, err
	}
	immediate := binary.BigEndian.Uint64(imm[:])
	if added != w.rounds || swapped != w.rounds || immediate != w.rounds {
		return 0, fmt.Errorf("round %d has FetchAdd %d, CompareSwap %d and immediate data %d", w.rounds, added, swapped, immediate)
	}
	if !bytes.Equal(out, received) || !bytes.Equal(out, read) {
		return 0, fmt.Errorf("round %d has wrong bytes among %d", w.rounds, size)
	}
	w.rounds++
	return 3 * size, nil
}

// traffic runs both sides' workers, a round at a time.
type traffic struct {
	t       *testing.T
	workers [2]*worker
	bytes   atomic.Int64
}

func (d *duo) newTraffic(t *testing.T) *traffic {
	return &traffic{t: t, workers: [2]*worker{newWorker(d.client, d.server, 1), newWorker(d.server, d.client, 2)}}
}

// until runs rounds until done says so, which it asks after each. It returns the time of the longest.
func (tr *traffic) until(done func() bool) (pause time.Duration) {
	tr.t.Helper()
	ctx, cancel := context.WithTimeout(tr.t.Context(), patience)
	defer cancel()
	for finished := false; !finished; finished = done() {
		var running sync.WaitGroup
		var errs [2]error
		began := time.Now()
		for i, w := range tr.workers {
			running.Go(func() {
				var n int
				n, errs[i] = w.round(ctx)
				tr.bytes.Add(int64(n))
			})
		}
		running.Wait()
		pause = max(pause, time.Since(began))
		require.NoError(tr.t, errors.Join(errs[0], errs[1], ctx.Err()))
	}
	return pause
}

// during has the fault strike while rounds are running, and goes on until a whole one has followed it.
func (tr *traffic) during(fault func()) (pause time.Duration) {
	tr.t.Helper()
	var struck atomic.Bool
	var striking sync.WaitGroup
	defer striking.Wait()
	striking.Go(func() {
		time.Sleep(rand.N(200 * time.Microsecond))
		fault()
		struck.Store(true)
	})
	return max(tr.until(struck.Load), tr.round())
}

func (tr *traffic) round() time.Duration {
	tr.t.Helper()
	return tr.until(func() bool { return true })
}
