package rdmanet

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/tests/testnet"
)

func TestTLS(t *testing.T) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(protocol, func(t *testing.T) {
			each(t, func(t *testing.T, n *testnet.Net) {
				k := newLink(t, n, ListenConfig{})
				echo := func(w http.ResponseWriter, r *http.Request) {
					body, err := io.ReadAll(r.Body)
					assert.NoError(t, err)
					_, _ = w.Write(body)
				}
				server := &httptest.Server{
					Listener:    k.listener,
					Config:      &http.Server{Handler: http.HandlerFunc(echo)},
					EnableHTTP2: protocol == "HTTP/2.0",
				}
				server.StartTLS()
				defer server.Close()
				client := server.Client()
				client.Timeout = testnet.Patience
				client.Transport.(*http.Transport).DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
					return Dial(ctx, k.client, k.addr())
				}

				want := random(600 << 10)
				for range 2 {
					response, err := client.Post("https://127.0.0.1/", "", bytes.NewReader(want)) // the certificate's name
					require.NoError(t, err)
					got, err := io.ReadAll(response.Body)
					require.NoError(t, err)
					require.NoError(t, response.Body.Close())
					assert.Equal(t, protocol, response.Proto)
					assert.True(t, response.TLS.HandshakeComplete)
					assert.True(t, bytes.Equal(want, got), "the data differs")
				}
			})
		})
	}
}
