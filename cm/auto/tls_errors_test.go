package auto

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/internal/testcert"
)

// presenting returns a configuration that shows that certificate in both roles, whatever the peer asks for.
func presenting(certificate func() tls.Certificate) *tls.Config {
	config := authority.Config("")
	config.Certificates = nil
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return new(certificate()), nil }
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(certificate()), nil }
	return config
}

func TestFailedHandshakeNamesItsCauseOnBothSides(t *testing.T) {
	good, tomorrow := authority.Config("good"), time.Now().Add(24*time.Hour)
	stranger := presenting(func() tls.Certificate { return testcert.New().Issue("stranger", tomorrow) })
	expired := presenting(func() tls.Certificate { return authority.Issue("expired", time.Now().Add(-time.Hour)) })
	unknown, outdated := testcert.New().Config("unknown"), "has expired or is not yet valid"
	unknown.RootCAs = authority.Pool()
	longName := good.Clone()
	longName.ServerName = strings.Repeat("a.", 125) + "b"
	for name, c := range map[string]struct {
		client, server         *tls.Config
		clientSays, serverSays string
		atClient, atServer     any // a pointer to a type of error that it matches
	}{
		"only the client": {client: longName, clientSays: "the server does not use TLS", serverSays: "the client uses TLS, and this side does not"},
		"only the server": {server: good, clientSays: "the server uses TLS, and this side does not", serverSays: "the client does not use TLS"},
		"server's authority": {
			good, stranger, "signed by unknown authority", "signed by an unknown authority", new(x509.UnknownAuthorityError), nil,
		},
		"server's name": {
			good, authority.Config("server", "other.test"), "cannot validate certificate for 127.0.0.1", "not valid for the name", new(x509.HostnameError), nil,
		},
		"server's time": {good, expired, outdated, outdated, new(*tls.CertificateVerificationError), nil},
		"server's time, unverified": {
			&tls.Config{InsecureSkipVerify: true}, expired, outdated, outdated, new(x509.CertificateInvalidError), nil,
		},
		"no client certificate":      {&tls.Config{RootCAs: authority.Pool()}, good, "certificate required", "didn't provide a certificate", nil, nil},
		"none that the server takes": {unknown, good, "no certificate from an authority in the server's ClientCAs", "didn't provide a certificate", nil, nil},
		"client's authority": {
			stranger, good, "unknown certificate authority", "signed by unknown authority", nil, new(x509.UnknownAuthorityError),
		},
		"client's time": {expired, good, "expired certificate", outdated, nil, new(*tls.CertificateVerificationError)},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDuo(t, Driver{TLS: c.client}, Driver{TLS: c.server})
			_, err := d.client.Dial(patient(t), d.ln.Addr().String(), cm.Params{})
			require.ErrorIs(t, err, cm.ErrTLS)
			assert.ErrorContains(t, err, c.clientSays)
			eventually(t, "the server's log", func() bool { return strings.Contains(d.server.logged(), c.serverSays) })
			if c.atClient != nil {
				assert.ErrorAs(t, err, c.atClient)
			}
			if c.atServer != nil {
				assert.ErrorAs(t, d.server.RecentFailures()[0].Err, c.atServer)
			}
			assert.Equal(t, endpoint.Failures{TLS: 1}, d.client.Stats().Failures)
			failures := d.server.Stats().Failures // A slow client has made further attempts.
			assert.Equal(t, endpoint.Failures{TLS: max(failures.TLS, 1)}, failures)
			assert.Zero(t, d.server.Stats().Endpoints, "the application sees no request")
			assert.Zero(t, d.server.links().Established+d.client.links().Established)
		})
	}
}

func TestErrorOfACallbackIsNotTakenForTheConnections(t *testing.T) {
	for _, cause := range []error{io.EOF, context.Canceled, context.DeadlineExceeded, &net.OpError{Op: "read", Err: io.ErrClosedPipe}} {
		good, failing := authority.Config("good"), authority.Config("failing")
		failure := fmt.Errorf("fetch the list of revocations: %w", cause)
		failing.VerifyPeerCertificate = func([][]byte, [][]*x509.Certificate) error { return failure }

		d := newDuo(t, Driver{TLS: failing}, Driver{TLS: good})
		_, err := d.client.Dial(patient(t), d.ln.Addr().String(), cm.Params{})
		require.ErrorIs(t, err, failure)
		require.ErrorIs(t, err, cm.ErrTLS)

		d = newDuo(t, Driver{TLS: good}, Driver{TLS: failing})
		_, err = d.client.Dial(patient(t), d.ln.Addr().String(), cm.Params{})
		require.ErrorIs(t, err, cm.ErrTLS)
		eventually(t, "the server's log", func() bool { return strings.Contains(d.server.logged(), failure.Error()) })
	}
}

func TestNamesInACertificateStayInert(t *testing.T) {
	config := authority.Config("client")
	config.ServerName = "wanted.test"
	ln := must(provider(t, Driver{TLS: authority.Config("server", "\x1b[2J\n.test")}).Listen(anyPort))
	assert.ErrorContains(t, dialError(t, Driver{TLS: config}, ln.Addr().String()), `valid for \x1b[2J\n.test, not wanted.test`)
}

func TestTLSClientIsNotTakenForAPlainOne(t *testing.T) {
	plain := make(chan *endpoint.PlainConn, 8)
	ln := must(provider(t, Driver{}).ListenWithPlain(anyPort, func(c *endpoint.PlainConn) { plain <- c }))
	assert.ErrorIs(t, dialError(t, Driver{TLS: authority.Config("client")}, ln.Addr().String()), errClearServer)
	assert.Empty(t, plain)

	var https sync.WaitGroup
	defer https.Wait()
	socket := mockClient(t, ln.Addr().String(), "")
	https.Go(func() {
		_ = tls.Client(socket, &tls.Config{ServerName: "localhost", NextProtos: []string{"h2"}}).Handshake()
	})
	assert.NoError(t, (<-plain).Close(), "another protocol's is")
}

func TestOtherServersFailATLSClient(t *testing.T) {
	config := authority.Config("both")
	assert.ErrorIs(t, dialError(t, Driver{TLS: config}, says(t, "HTTP/1.1 400 Bad Request\r\n\r\n")), errPlainServer)
	var heard atomic.Int64
	addr := mockServer(t, func(c net.Conn) {
		n, _ := io.Copy(io.Discard, tls.Server(c, config))
		heard.Add(n)
	})
	assert.ErrorIs(t, dialError(t, Driver{TLS: config}, addr), errPlainServer)
	assert.Zero(t, heard.Load())
}

func TestOtherClientsGetNothingFromATLSListener(t *testing.T) {
	d := newDuo(t, Driver{TLS: authority.Config("client")}, Driver{TLS: authority.Config("server")})
	addr := d.ln.Addr().String()
	require.NoError(t, mockClient(t, addr, "").Close(), "a health check")
	checker := authority.Config("checker")
	checker.ServerName = "localhost"
	check := tls.Client(mockClient(t, addr, ""), checker)
	require.NoError(t, check.Handshake())
	require.NoError(t, check.Close(), "one with TLS")
	assert.Contains(t, string(must(io.ReadAll(mockClient(t, addr, "GET / HTTP/1.1\r\n\r\n")))), "it uses TLS")
	old := authority.Config("client")
	old.ServerName, old.MaxVersion = "localhost", tls.VersionTLS12
	assert.ErrorContains(t, tls.Client(mockClient(t, addr, ""), old).Handshake(), "protocol version not supported")
	eventually(t, "both to be counted", func() bool { return d.server.Stats().Failures == endpoint.Failures{TLS: 2} })
	d.connect(t).ping(t)
}

func TestStuckHandshakesHoldUpNobody(t *testing.T) {
	const stuck = 20
	var waiting atomic.Int64
	config := authority.Config("server")
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName == "stuck.test" {
			waiting.Add(1)
			<-hello.Context().Done()
		}
		return nil, nil
	}
	server := must(endpoint.Open(Driver{TLS: config}, endpoint.Config{Workers: 1, ConnectTimeout: time.Hour}))
	ln := must(server.Listen(anyPort))
	var clients sync.WaitGroup
	for range stuck {
		mockClient(t, ln.Addr().String(), "\x16\x03\x01") // which stops within a record's header
		socket := mockClient(t, ln.Addr().String(), "")
		clients.Go(func() { assert.Error(t, tls.Client(socket, &tls.Config{ServerName: "stuck.test"}).Handshake()) })
	}
	eventually(t, "all to be in the callback", func() bool { return waiting.Load() == stuck })
	active, _ := pair(t, provider(t, Driver{TLS: authority.Config("client")}), ln)
	active.Free()
	assert.NoError(t, server.Close(), "which ends them")
	clients.Wait()
}

func TestTurnsBoundTheHandshakesThatCompute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		shared, began := make(turns, 1), time.Now()
		a, b := turn{turns: shared, ctx: ctx}, turn{turns: shared, ctx: ctx}
		a.take()
		a.leave()
		b.take()
		assert.Zero(t, time.Since(began))
		a.take()
		assert.Equal(t, maxTurn, time.Since(began), "the other's has lapsed")
		b.leave()
		assert.Len(t, shared, 1)
		cancel()
		b.take()
		b.leave()
		a.leave()
		assert.Empty(t, shared)
	})
}
