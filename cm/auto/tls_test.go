package auto

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet"
	"github.com/wv/wv/internal/testcert"
	"github.com/wv/wv/tests/knowntext"
)

var authority = testcert.New()

// withAndWithoutTLS gives the test a configuration for both sides, and nil.
func withAndWithoutTLS(t *testing.T, test func(*testing.T, *tls.Config)) {
	for name, config := range map[string]*tls.Config{"clear": nil, "tls": authority.Config("both")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, config)
		})
	}
}

type driverFunc func(cm.Options) (cm.Transport, error)

func (open driverFunc) Open(options cm.Options) (cm.Transport, error) { return open(options) }

func (d onSocket) with(config *tls.Config) cm.Driver {
	return driverFunc(func(options cm.Options) (cm.Transport, error) {
		return Driver{Paths: TCP, TLS: config}.open(options, system{newSocket: d})
	})
}

// verifiedName returns the common name of a peer that has been verified.
func verifiedName(state *tls.ConnectionState) string {
	if state == nil || len(state.VerifiedChains) == 0 {
		return ""
	}
	return state.VerifiedChains[0][0].Subject.CommonName
}

func TestEachSideSeesTheOthersCertificate(t *testing.T) {
	d := newDuo(t, Driver{TLS: authority.Config("client")}, Driver{TLS: authority.Config("server")})
	ctx, active := patient(t), must(d.client.NewEndpoint())
	assert.Nil(t, active.TLS())
	connecting := active.Connect(d.ln.Addr().String(), cm.Params{})
	passive := must(d.ln.GetRequest(ctx))
	assert.Equal(t, "client", verifiedName(passive.TLS()), "before Accept")
	require.NoError(t, errors.Join(passive.Accept(cm.Params{}).Wait(ctx), connecting.Wait(ctx)))
	assert.Equal(t, "server", verifiedName(active.TLS()))
	assert.EqualValues(t, tls.VersionTLS13, active.TLS().Version)

	d.client.ep, d.server.ep = active, passive
	if runtime.GOOS == "linux" {
		d.awaitPath(t, "shm", "")
	}
	d.newTraffic(t).round()
	active.Free()
	require.NoError(t, passive.NotifyDisconnect().Wait(ctx))
	assert.Equal(t, "client", verifiedName(passive.TLS()), "after a move and the connection's end")
	assert.Nil(t, newDuo(t, Driver{}, Driver{}).connect(t).server.ep.TLS())
}

func TestStreamsSeeTheCertificates(t *testing.T) {
	config := rdmanet.ListenConfig{Check: func(ctx context.Context, _ net.Addr, _ []byte) ([]byte, bool) {
		return nil, verifiedName(rdmanet.ClientTLS(ctx)) == "friend"
	}}
	ln := must(config.Listen(provider(t, Driver{TLS: authority.Config("server")}), anyPort))
	defer ln.Close()
	dial := func(name string) (net.Conn, error) {
		return rdmanet.Dial(patient(t), provider(t, Driver{TLS: authority.Config(name)}), ln.Addr().String())
	}
	_, err := dial("other")
	assert.ErrorAs(t, err, new(*cm.RejectError))
	client, server := must(dial("friend")), must(ln.Accept())
	assert.Equal(t, "server", verifiedName(client.(*rdmanet.Conn).TLS()))
	assert.Equal(t, "friend", verifiedName(server.(*rdmanet.Conn).TLS()))
	assert.NoError(t, errors.Join(client.Close(), server.Close()))
	assert.Nil(t, rdmanet.ClientTLS(t.Context()))
}

func TestConfigMeansWhatItDoesInHTTP(t *testing.T) {
	t.Run("no client certificate is asked for by default", func(t *testing.T) {
		server := &tls.Config{Certificates: authority.Config("server").Certificates}
		d := newDuo(t, Driver{TLS: &tls.Config{RootCAs: authority.Pool(), NextProtos: []string{"h2"}}}, Driver{TLS: server}).connect(t)
		assert.Empty(t, d.server.ep.TLS().PeerCertificates)
		assert.Nil(t, server.NextProtos, "the caller's is not changed")
	})
	t.Run("the name is the dialled host unless it is set", func(t *testing.T) {
		server := provider(t, Driver{TLS: authority.Config("server", "localhost", "set.test")})
		ln := must(server.Listen(anyPort))
		_, port, _ := net.SplitHostPort(ln.Addr().String())
		for set, want := range map[string]string{"": "localhost", "set.test": "set.test"} {
			config := authority.Config("client")
			config.ServerName = set
			_, passive := connect(t, must(provider(t, Driver{TLS: config}).NewEndpoint()), "localhost:"+port, ln)
			assert.Equal(t, want, passive.TLS().ServerName)
		}
		for addr, want := range map[string]string{":1": "localhost", "[::]:1": "localhost", "[fe80::1%eth0]:1": "fe80::1", "Host.test:1": "Host.test"} {
			assert.Equal(t, want, dialledName(addr))
		}
	})
	t.Run("GetConfigForClient and VerifyConnection decide", func(t *testing.T) {
		inner := authority.Config("server")
		inner.VerifyConnection = func(state tls.ConnectionState) error {
			if verifiedName(&state) != "friend" {
				return errors.New("no friend")
			}
			return nil
		}
		outer := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return inner, nil }}
		d := newDuo(t, Driver{TLS: authority.Config("friend")}, Driver{TLS: outer}).connect(t)
		d.newTraffic(t).round()
		assert.ErrorIs(t, dialError(t, Driver{TLS: authority.Config("other")}, d.ln.Addr().String()), cm.ErrTLS)
	})
}

func TestSettingsThatTLSCannotHave(t *testing.T) {
	_, err := endpoint.Open(Driver{TLS: &tls.Config{MaxVersion: tls.VersionTLS12}}, endpoint.Config{})
	assert.ErrorContains(t, err, "links need TLS 1.3")
	_, err = endpoint.Open(Driver{MaxLinkAge: 1}, endpoint.Config{})
	assert.ErrorContains(t, err, "MaxLinkAge is 1ns")
	_, err = provider(t, Driver{TLS: new(tls.Config)}).Listen(anyPort)
	assert.ErrorIs(t, err, errNoCertificate)
	_, err = (&rdmanet.ListenConfig{PlainClients: true}).Listen(provider(t, Driver{TLS: authority.Config("server")}), anyPort)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

// tape is what has passed a relay.
type tape struct {
	mu    sync.Mutex
	bytes []byte
}

func (r *tape) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytes = append(r.bytes, b...)
	return len(b), nil
}

func (r *tape) has(text []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return bytes.Contains(r.bytes, text)
}

func TestNothingCrossesTCPInClear(t *testing.T) {
	withAndWithoutTLS(t, func(t *testing.T, config *tls.Config) {
		var there, back tape
		server, cutter := provider(t, Driver{TLS: config}), new(Cutter)
		ln := must(server.Listen(anyPort))
		addr := mockServer(t, func(client net.Conn) {
			server := must(net.Dial("tcp", ln.Addr().String()))
			var returning sync.WaitGroup
			returning.Go(func() {
				_, _ = io.Copy(io.MultiWriter(&back, client), server)
				_ = client.Close()
			})
			_, _ = io.Copy(io.MultiWriter(&there, server), client)
			_ = server.Close()
			returning.Wait()
		})
		client := provider(t, Driver{TLS: config, Cutter: cutter})
		for _, wire := range []byte{'1', '2'} {
			for what, text := range knowntext.Carry(t, client, server, ln, addr, wire) {
				assert.Equal(t, config == nil, there.has(text) || back.has(text), "%s on wire %c", what, wire)
			}
			eventually(t, "a cut", func() bool { return cutter.Cut() > 0 })
			eventually(t, "a new wire", cutter.Mended)
		}
		assert.Equal(t, config == nil, back.has([]byte(`"secret"`)))
		assert.EqualValues(t, 1, client.Stats().Links.Established)
	})
}
