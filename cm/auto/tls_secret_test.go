package auto

import (
	"crypto/tls"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/sim"
)

// mockSession greets a listener inside TLS.
func mockSession(t *testing.T, addr string, config *tls.Config, request details) (details, error) {
	o := &opening{Conn: mockClient(t, addr, "")}
	if err := o.secure(patient(t), config); err != nil {
		return details{}, err
	}
	answer, _, err := greet(o, request)
	return answer, err
}

func TestEachCertificateIsGoodOnlyForItsPurpose(t *testing.T) {
	c := &carrier{Driver: Driver{TLS: authority.Config("member")}}
	c.TLS.ServerName = "localhost"
	d := newDuo(t, Driver{}, Driver{TLS: authority.Config("server")})
	addr, members := d.ln.Addr().String(), c.firstConfig(c.TLS)
	var secrets [2]secret
	for i := range secrets {
		secrets[i], _ = parseSecret(must(mockSession(t, addr, members, details{Paths: TCP})).Secret)
	}
	own, others := must(c.newLinkTLS(&secrets[0], "")()), must(c.newLinkTLS(&secrets[1], "")())
	posing := own.Clone()
	posing.Certificates = members.Certificates
	token, check := secrets[0].token(TCP, 1)

	for what, attempt := range map[string]struct {
		config *tls.Config
		token  []byte
	}{
		"a member's for a link that exists":     {members, token},
		"a member's in place of the link's own": {posing, token},
		"another link's":                        {others, token},
		"a link's for a new link":               {own, nil},
	} {
		answer, err := mockSession(t, addr, attempt.config, details{Paths: TCP, Token: attempt.token})
		assert.Error(t, err, what)
		assert.Equal(t, details{Reason: answer.Reason}, answer, what)
	}
	_, _, err := greet(mockClient(t, addr, ""), details{Token: token})
	assert.ErrorIs(t, err, errTLSServer, "in clear")
	assert.Zero(t, d.server.links().WireChanges)
	require.NoError(t, check(must(mockSession(t, addr, own, details{Token: token})).Token))
}

func TestServerWithAValidCertificateCannotTakeALinkOver(t *testing.T) {
	var attempts, heard atomic.Int64
	config := authority.Config("both")
	impostor := mockServer(t, func(c net.Conn) {
		n, _ := io.Copy(io.Discard, tls.Server(c, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			return &tls.Config{Certificates: config.Certificates, NextProtos: hello.SupportedProtos}, nil
		}}))
		heard.Add(n)
		attempts.Add(1)
	})
	d, p := proxied(t, Driver{TLS: config})
	p.leadTo(impostor)
	p.each((*pipe).silence) // which keeps the real server waiting
	p.each(func(c *pipe) { _ = c.ends[0].Close() })
	eventually(t, "some attempts", func() bool { return attempts.Load() > 2 })
	assert.Zero(t, heard.Load())
	p.leadTo(d.ln.Addr().String())
	d.newTraffic(t).round()
}

func TestTLSMovesToADeviceAndBack(t *testing.T) {
	t.Parallel()
	fabric, hosts := simHosts(t)
	hosts[0].tls, hosts[1].tls = authority.Config("client"), authority.Config("server")
	slow := fabric.Hold(sim.Connect)
	defer slow.Clear()
	d := newDuo(t, hosts[0], hosts[1]).connect(t)
	tr := d.newTraffic(t)
	tr.during(slow.Clear)
	d.awaitPath(t, "rdma:sim0", "")
	tr.round()
	tr.during(hosts[1].device.Swap(fabric.NewDevice()).Remove)
	assert.Positive(t, d.client.links().StepsDown)
	assert.Equal(t, "client", verifiedName(d.server.ep.TLS()))
}
