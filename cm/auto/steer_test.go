package auto

import (
	"context"
	"crypto/tls"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

func logPauses(t *testing.T, what string, pauses []time.Duration) {
	slices.Sort(pauses)
	n := len(pauses)
	t.Logf("%d %s: pauses from %v to %v, median %v, 99th percentile %v", n, what, pauses[0], pauses[n-1], pauses[n/2], pauses[n*99/100])
}

func TestFaultsOfAProxyLoseNothing(t *testing.T) {
	t.Parallel()
	withAndWithoutTLS(t, testFaultsOfAProxy)
}

func testFaultsOfAProxy(t *testing.T, config *tls.Config) {
	d, p := proxied(t, Driver{TLS: config})
	opening := 100 // bytes that each side sends at least, before a wire has frames
	if config != nil {
		opening = 1500
	}
	tr, random := d.newTraffic(t), rand.New(rand.NewPCG(1, 2))
	faults := []struct {
		name   string
		strike func()
		pauses []time.Duration
	}{
		{name: "resets", strike: func() { p.each((*pipe).reset) }},
		{name: "closes", strike: func() { p.each((*pipe).close) }},
		{name: "flipped bits", strike: func() {
			p.each(func(c *pipe) { c.flipIn[random.IntN(2)] = random.IntN(1 << random.IntN(12)) })
		}},
		{name: "resets with a flipped bit in the next hello", strike: func() {
			p.prepare(func(c *pipe) { c.flipIn[random.IntN(2)], p.plan = random.IntN(opening), nil })
			p.each((*pipe).reset)
		}},
	}
	each := scale(12, 250)
	for range each {
		for i := range faults {
			pause := tr.during(faults[i].strike)
			flipped := tr.until(func() bool { return !p.has(func(c *pipe) bool { return max(c.flipIn[0], c.flipIn[1]) >= 0 }) })
			faults[i].pauses = append(faults[i].pauses, max(pause, flipped, tr.round()))
		}
	}
	for _, f := range faults {
		logPauses(t, f.name, f.pauses)
	}
	assert.Greater(t, p.forwarded.Load(), tr.bytes.Load(), "all has gone through the proxy")
	for _, s := range d.sides() {
		links := s.links()
		assert.GreaterOrEqual(t, links.WireChanges, int64(3*each))
		assert.EqualValues(t, []int64{1, 1, 0, 0}, []int64{links.Established, int64(links.OnTCP), links.Broken, links.StepsDown})
	}
}

func TestSilentPath(t *testing.T) {
	t.Parallel()
	for name, sender := range map[string]int{"client sends": 0, "server sends": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, p := proxied(t, Driver{})
			from, to := d.sides()[sender].ep, d.sides()[1-sender].ep
			var pauses []time.Duration
			for range scale(1, 5) {
				d.ping(t)
				time.Sleep(50 * time.Millisecond) // The client should have nothing left to be acknowledged.
				p.each((*pipe).silence)
				began, got := time.Now(), make([]byte, 5)
				require.NoError(t, irp.WaitAll(patient(t), to.Recv(got), from.Send([]byte("hello"))))
				pauses = append(pauses, time.Since(began))
				assert.Equal(t, "hello", string(got))
			}
			logPauses(t, "silences", pauses)
			d.newTraffic(t).round()
		})
	}
}

func TestNoPathEndsTheConnections(t *testing.T) {
	t.Parallel()
	d, p := proxied(t, Driver{PeerTimeout: 5 * time.Second})
	p.leadTo("")
	p.each((*pipe).silence)
	for _, s := range d.sides() {
		require.NoError(t, s.ep.Send([]byte("lost")).Wait(patient(t)))
	}
	p.each((*pipe).reset)
	began := time.Now()
	for _, s := range []*side{d.server, d.client}[:scale(1, 2)] { // The client waits for all of PeerTimeout.
		err := s.ep.NotifyDisconnect().Wait(patient(t))
		t.Logf("after %v: %v", time.Since(began), err)
		assert.ErrorIs(t, err, cm.ErrDisconnected)
		assert.ErrorIs(t, err, cm.ErrUndelivered)
		assert.ErrorContains(t, err, "no wire has come")
		eventually(t, "the link to be counted", func() bool { return s.links().Broken == 1 })
	}
	p.leadTo(d.ln.Addr().String())
	assert.ErrorIs(t, d.client.ep.Flush().Wait(patient(t)), cm.ErrUndelivered)
}

func TestAnotherServerIsNotTakenForTheOldOne(t *testing.T) {
	t.Parallel()
	withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) {
		withAndWithoutTLS(t, func(t *testing.T, others *tls.Config) {
			d, p := proxied(t, Driver{PeerTimeout: time.Hour, TLS: config})
			other := newSide(t, Driver{TLS: others})
			p.leadTo(must(other.Listen(anyPort)).Addr().String())
			p.each((*pipe).reset)
			err := d.client.ep.NotifyDisconnect().Wait(patient(t))
			assert.ErrorIs(t, err, cm.ErrDisconnected)
			assert.ErrorContains(t, err, "it has restarted or is another one")
			assert.Zero(t, other.links().Established)
			if (config == nil) == (others == nil) {
				assert.Equal(t, endpoint.Failures{}, other.Stats().Failures)
			}
			abandon(d.server)
		})
	})
}

func TestServerWithoutTheSecretGetsNoData(t *testing.T) {
	var answer strings.Builder
	require.NoError(t, sendHello(&answer, roleAccept, details{Token: make([]byte, proofSize)}))
	impostor := says(t, answer.String())
	d, p := proxied(t, Driver{})
	p.leadTo(impostor)
	p.each((*pipe).silence) // which keeps the real server waiting
	p.each(func(c *pipe) { _ = c.ends[0].Close() })
	eventually(t, "some attempts", func() bool { return p.accepted.Load() > 3 })
	assert.Zero(t, d.client.links().WireChanges)
	p.leadTo(d.ln.Addr().String())
	d.newTraffic(t).round()
}

// abandon closes a provider without the wait for what is undelivered.
func abandon(s *side) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = s.Shutdown(ctx)
}

func TestTeardownNeedsNoPeerAtAnyStep(t *testing.T) {
	t.Parallel()
	for step, c := range map[string]struct {
		reads [2]int
		lost  int
	}{
		"the request is lost":           {[2]int{0, 0}, toServer},
		"the answer is lost":            {[2]int{1, 0}, toClient},
		"the client's position is lost": {[2]int{1, -1}, toServer},
	} {
		for closer, name := range []string{"client", "server"} {
			t.Run(step+", "+name, func(t *testing.T) {
				t.Parallel()
				d, p := proxied(t, Driver{PeerTimeout: time.Hour})
				p.prepare(func(next *pipe) { next.reads = c.reads })
				p.each((*pipe).reset)
				eventually(t, step, func() bool { return p.has(func(next *pipe) bool { return next.swallow[c.lost] }) })
				s := d.sides()[closer]
				recv := s.ep.Recv(nil)
				s.ep.Free()
				assert.Error(t, recv.Wait(patient(t)))
				if *long {
					began := time.Now()
					t.Logf("Close gives %v after %v", s.Close(), time.Since(began))
				}
				abandon(s)
				assert.Zero(t, s.links().Open)
				abandon(d.sides()[1-closer])
			})
		}
	}
}
