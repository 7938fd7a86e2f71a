package metrics

import (
	"crypto/tls"
	"fmt"
	"strconv"
	"time"
)

// peer is what TLS has found out about an endpoint's peer. It has no expiry if the peer has shown no certificate.
type peer struct {
	Subject  string    `json:"subject,omitempty"`
	Names    []string  `json:"names,omitempty"`
	Expires  time.Time `json:"expires,omitzero"`
	Verified bool      `json:"verified"`
}

// A peer chooses what its certificate says, so only this much is shown.
const maxNames, maxNameLength = 8, 256

// newPeer returns nil for a nil state.
func newPeer(state *tls.ConnectionState) *peer {
	if state == nil {
		return nil
	}
	if len(state.PeerCertificates) == 0 {
		return new(peer)
	}
	c := state.PeerCertificates[0]
	p := &peer{Subject: inert(c.Subject.String()), Expires: c.NotAfter, Verified: len(state.VerifiedChains) > 0}
	for _, uri := range c.URIs {
		p.addName(uri.String())
	}
	for _, name := range c.DNSNames {
		p.addName(name)
	}
	for _, ip := range c.IPAddresses {
		p.addName(ip.String())
	}
	return p
}

func (p *peer) addName(name string) {
	if len(p.Names) < maxNames {
		p.Names = append(p.Names, inert(name))
	}
}

// inert escapes what is not printable, such as a terminal's controls and marks that turn the direction of text.
func inert(text string) string {
	quoted := strconv.Quote(fmt.Sprintf("%.*s", maxNameLength, text))
	return quoted[1 : len(quoted)-1]
}
