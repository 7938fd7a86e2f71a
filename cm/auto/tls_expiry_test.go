package auto

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/endpoint"
)

// holder is one side's certificate and clock, which a test changes.
type holder struct {
	certificate atomic.Pointer[tls.Certificate]
	ahead       atomic.Int64
}

func (h *holder) now() time.Time { return time.Now().Add(time.Duration(h.ahead.Load())) }

func (h *holder) rotate(name string, life time.Duration) {
	h.certificate.Store(new(authority.Issue(name, h.now().Add(life))))
}

func (h *holder) config() *tls.Config {
	config := presenting(func() tls.Certificate { return *h.certificate.Load() })
	config.Time = h.now
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1) // which must not keep an old certificate in use
	return config
}

// ageing is a duo with an established connection, whose listener accepts every further one with the client's name.
type ageing struct {
	*duo
	holders [2]holder // the client's and the server's
	cutter  Cutter
	traffic *traffic
}

// newAgeing gives both sides certificates that are named "0", and end after those times.
func newAgeing(t *testing.T, client, server Driver, lives [2]time.Duration) *ageing {
	a := new(ageing)
	for i, life := range lives {
		a.holders[i].rotate("0", life)
	}
	client.TLS, server.TLS, client.Cutter, client.Paths = a.holders[0].config(), a.holders[1].config(), &a.cutter, TCP
	a.duo = newDuo(t, client, server).connect(t)
	a.traffic = a.newTraffic(t)
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() {
		for ep, err := a.ln.GetRequest(t.Context()); err == nil; ep, err = a.ln.GetRequest(t.Context()) {
			serving.Go(func() { answerWithName(t.Context(), ep) })
		}
	})
	return a
}

func answerWithName(ctx context.Context, ep *endpoint.Endpoint) {
	defer ep.Free()
	if err := ep.Accept(cm.Params{PrivateData: []byte(verifiedName(ep.TLS()))}).Wait(ctx); err == nil {
		_ = ep.NotifyDisconnect().Wait(ctx) // The client reports a failure.
	}
}

// dial returns the names under which the client and the server are known on a new connection.
func (a *ageing) dial(ctx context.Context) (names [2]string, err error) {
	ep, err := a.client.Dial(ctx, a.ln.Addr().String(), cm.Params{})
	if err != nil {
		return names, err
	}
	defer ep.Free()
	return [2]string{string(ep.PrivateData()), verifiedName(ep.TLS())}, nil
}

func (a *ageing) pass(d time.Duration) {
	for i := range a.holders {
		a.holders[i].ahead.Add(int64(d))
	}
}

const year = 365 * 24 * time.Hour

func TestRotationUnderLoad(t *testing.T) {
	t.Parallel()
	const minutes = 10 * time.Minute
	for name, c := range map[string]struct {
		client, server Driver
		lives          [2]time.Duration
	}{
		"the client's MaxLinkAge":  {Driver{MaxLinkAge: minutes}, Driver{}, [2]time.Duration{year, year}},
		"the server's MaxLinkAge":  {Driver{LinksPerPath: 3}, Driver{MaxLinkAge: minutes}, [2]time.Duration{year, year}},
		"the client's certificate": {Driver{LinksPerPath: 3}, Driver{}, [2]time.Duration{minutes, year}},
		"the server's certificate": {Driver{}, Driver{}, [2]time.Duration{year, minutes}},
	} {
		t.Run(name, func(t *testing.T) {
			a, ctx := newAgeing(t, c.client, c.server, c.lives), patient(t)
			// This comes first, since a handshake that took an old certificate just before its end would rightly fail.
			a.traffic.during(func() {
				a.holders[0].rotate("1", year)
				a.holders[1].rotate("1", year)
			})
			var stop atomic.Bool
			var dialling sync.WaitGroup
			defer dialling.Wait()
			defer stop.Store(true)
			for range 4 {
				dialling.Go(func() {
					for i := 0; i < 200 && !stop.Load(); i++ {
						_, err := a.dial(ctx)
						assert.NoError(t, err)
					}
				})
			}
			a.traffic.during(func() { a.pass(minutes + time.Second) })
			assert.Equal(t, [2]string{"1", "1"}, must(a.dial(ctx)))
			stop.Store(true)
			dialling.Wait()

			a.traffic.during(func() { a.cutter.Cut() })
			assert.Equal(t, "0", verifiedName(a.server.ep.TLS()))
			assert.Zero(t, a.client.links().Broken+a.server.links().Broken)
		})
	}
}

func TestOldLinkLeavesRoomForTheNext(t *testing.T) {
	t.Parallel()
	const minutes = 10 * time.Minute
	for name, c := range map[string]struct {
		clientAge, serverAge time.Duration
		lives                [2]time.Duration
	}{
		"the client's MaxLinkAge":  {minutes, 0, [2]time.Duration{year, year}},
		"the server's MaxLinkAge":  {0, minutes, [2]time.Duration{year, year}},
		"the client's certificate": {0, 0, [2]time.Duration{minutes, year}},
		"the server's certificate": {0, 0, [2]time.Duration{year, minutes}},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAgeing(t, Driver{MaxLinkAge: c.clientAge}, Driver{MaxLinkAge: c.serverAge, MaxLinks: 1}, c.lives)
			a.holders[0].rotate("1", year)
			a.holders[1].rotate("1", year)
			a.pass(minutes - link.RenewalTime/4)
			names, err := a.dial(patient(t))
			require.NoError(t, err)
			assert.Equal(t, [2]string{"1", "1"}, names)
			a.traffic.round()
		})
	}
}

func TestExpiredCertificateGetsNoNewConnection(t *testing.T) {
	t.Parallel()
	// Only the clock of the other side moves, so it must see to that by itself.
	for expires, name := range []string{"client", "server"} {
		t.Run(name, func(t *testing.T) {
			lives := [2]time.Duration{year, year}
			lives[expires] = 10 * time.Minute
			a, ctx := newAgeing(t, Driver{}, Driver{}, lives), patient(t)
			assert.Equal(t, [2]string{"0", "0"}, must(a.dial(ctx)))
			a.traffic.during(func() { a.holders[1-expires].ahead.Add(int64(11 * time.Minute)) })
			_, err := a.dial(ctx)
			require.ErrorIs(t, err, cm.ErrTLS)
			assert.ErrorContains(t, err, "expired")

			a.traffic.during(func() { a.cutter.Cut() }) // What is established goes on, over a new wire too.
			a.holders[expires].rotate("1", year)
			assert.Equal(t, "1", must(a.dial(ctx))[expires])
		})
	}
}

func TestChainEndsWithItsFirstCertificateToExpire(t *testing.T) {
	chain := func(ends ...int64) (chain []*x509.Certificate) {
		for _, end := range ends {
			chain = append(chain, &x509.Certificate{NotAfter: time.Unix(end, 0)})
		}
		return chain
	}
	end, _ := expiry(&tls.ConnectionState{PeerCertificates: chain(9), VerifiedChains: [][]*x509.Certificate{chain(9, 3, 7), chain(9, 8, 5)}})
	assert.EqualValues(t, 5, end.Unix())
}
