package auto

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"math/big"
	"slices"
	"sync"
	"time"

	"github.com/wv/wv/cm/internal/link"
)

// With TLS, every TCP connection starts with a handshake, and the hellos follow inside it. A device's wire starts with one too.
//
// Only a link's first connection uses the certificates of [Driver.TLS], and the link's secret is sent on that. From the secret
// both sides make the link's own certificate. On each further wire they both show that one, and trust no other. So nobody else
// can be at the far end of such a wire or in its middle, whatever certificate they have. And a link can still change its wire when the
// certificates with which it began have expired or been replaced.
//
// The client names one application protocol (ALPN): firstProtocol, or that of the link to which the connection belongs.
const firstProtocol = "wv-link"

func (id linkID) protocol() string { return firstProtocol + "/" + hex.EncodeToString(id[:]) }

// adjust sets what links need in a configuration, which the caller owns.
func adjust(config *tls.Config, protocol string) *tls.Config {
	config.MinVersion, config.NextProtos = tls.VersionTLS13, []string{protocol}
	config.DynamicRecordSizingDisabled = true // A wire counts on one record for each write.
	// A resumed session would show the certificates of an earlier handshake, and skip VerifyPeerCertificate.
	config.SessionTicketsDisabled = true
	return config
}

// firstConfig returns the configuration of a link's first connection, given a user's.
func (c *carrier) firstConfig(users *tls.Config) *tls.Config {
	config, verify := adjust(users.Clone(), firstProtocol), users.VerifyConnection
	config.VerifyConnection = func(state tls.ConnectionState) error {
		// crypto/tls has checked this already, unless verifying is left to the user.
		if end, expires := expiry(&state); expires && c.now().After(end) {
			return x509.CertificateInvalidError{Cert: state.PeerCertificates[0], Reason: x509.Expired, Detail: "it ended at " + end.Format(time.RFC3339)}
		}
		if verify != nil {
			return verify(state)
		}
		return nil
	}
	return config
}

// now is the time by which certificates are judged.
func (c *carrier) now() time.Time {
	if c.TLS != nil && c.TLS.Time != nil {
		return c.TLS.Time()
	}
	return time.Now()
}

// expiry returns when the last of the peer's verified chains ends, or its certificate if there is none.
func expiry(state *tls.ConnectionState) (end time.Time, expires bool) {
	if len(state.PeerCertificates) == 0 {
		return end, false
	}
	if len(state.VerifiedChains) == 0 {
		return state.PeerCertificates[0].NotAfter, true
	}
	for _, chain := range state.VerifiedChains {
		first := slices.MinFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		if first.NotAfter.After(end) {
			end = first.NotAfter
		}
	}
	return end, true
}

// identity returns what a new link knows of its peer. It takes connections for no longer than limit from began, unless limit is 0.
func (c *carrier) identity(o *opening, began time.Time, limit time.Duration) link.Identity {
	if o.session == nil {
		return link.Identity{}
	}
	state, age := o.session.ConnectionState(), c.MaxLinkAge
	if limit > 0 {
		age = min(age, limit)
	}
	end, expires := expiry(&state)
	return link.Identity{TLS: &state, TimeLeft: func() time.Duration {
		now := c.now()
		left := age - max(now.Sub(began), 0)
		if expires {
			return min(left, end.Sub(now))
		}
		return left
	}}
}

// lifetime returns what a hello says of a new link.
func lifetime(identity link.Identity) time.Duration {
	if identity.TLS == nil {
		return 0
	}
	return max(identity.TimeLeft(), 1) // 0 would set no limit.
}

// linkTLS returns the configuration of a link's further wires, for the role that this side has. It is made at the first call.
type linkTLS func() (*tls.Config, error)

// newLinkTLS returns nil without TLS. serverName is that of the link's first connection, by which a proxy may choose the server.
func (c *carrier) newLinkTLS(s *secret, serverName string) linkTLS {
	if c.TLS == nil {
		return nil
	}
	return sync.OnceValues(func() (*tls.Config, error) {
		own, err := s.certificate()
		if err != nil {
			return nil, fmt.Errorf("make the link's certificate: %w", err)
		}
		return adjust(&tls.Config{
			Certificates: []tls.Certificate{own}, ServerName: serverName,
			CurvePreferences: c.TLS.CurvePreferences, KeyLogWriter: c.TLS.KeyLogWriter,
			// No authority or name is checked, since the one key that will do is known. crypto/tls checks that the peer holds it.
			ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true,
			VerifyConnection: func(state tls.ConnectionState) error {
				key := own.PrivateKey.(ed25519.PrivateKey).Public().(ed25519.PublicKey)
				if len(state.PeerCertificates) == 0 || !key.Equal(state.PeerCertificates[0].PublicKey) {
					return errNoProof
				}
				return nil
			},
		}, s.id.protocol()), nil
	})
}

// certificate returns the link's own, whose key only the holders of the secret have.
func (s *secret) certificate() (tls.Certificate, error) {
	seed, err := hkdf.Expand(sha256.New, s.key[:], "certificate", ed25519.SeedSize)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, template := ed25519.NewKeyFromSeed(seed), &x509.Certificate{SerialNumber: big.NewInt(1)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
