package metrics

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/internal/testcert"
	"github.com/wv/wv/tests/testnet"
)

func TestThePeersCertificateIsShownAsInertText(t *testing.T) {
	config := testcert.New().Config("billing\x1b[2J\u202e", "127.0.0.1", "<script>.test")
	c := (&testnet.Net{Driver: auto.Driver{TLS: config}, Host: "127.0.0.1"}).Pair(t)
	shown := getReport(t, c.Server, "").Endpoints[0].TLS
	require.NotNil(t, shown)
	assert.Equal(t, peer{
		Subject: `CN=billing\x1b[2J\u202e`, Names: []string{"<script>.test", "127.0.0.1"},
		Expires: config.Certificates[0].Leaf.NotAfter, Verified: true,
	}, *shown)
	assert.Contains(t, get(c.Server, "").Body.String(), `TLS: CN=billing\x1b[2J\u202e<br>&lt;script&gt;.test<br>127.0.0.1<br>until 2`)
	assert.NotContains(t, get(simulated(t).Pair(t).Server, "").Body.String(), "TLS")
}
