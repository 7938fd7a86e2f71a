package auto

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/endpoint"
)

// mockLink is a link whose client has only said hello.
type mockLink struct {
	details
	secret secret
}

func newMockLink(t *testing.T, ln *endpoint.Listener, paths Paths) *mockLink {
	c := mockClient(t, ln.Addr().String(), "")
	answer, _, err := greet(c, details{Paths: paths, From: addrPort(c.LocalAddr())})
	require.NoError(t, err)
	secret, ok := parseSecret(answer.Secret)
	require.True(t, ok)
	return &mockLink{answer, secret}
}

// badTokens are what someone might try on that path who has overheard the link's attempts.
func (m *mockLink) badTokens(path, otherPath Paths) map[string][]byte {
	token := func(s secret, path Paths) []byte {
		token, _ := s.token(path, 9)
		return token
	}
	renumbered := token(m.secret, path)
	renumbered[idSize]++
	return map[string][]byte{
		"another link":       token(newSecret(), path),
		"another key":        token(secret{id: m.secret.id}, path),
		"another path":       token(m.secret, otherPath),
		"another number":     renumbered,
		"the server's proof": slices.Concat(token(m.secret, path)[:idSize+4], m.secret.proof("server", path, 9)),
	}
}

func TestStrangerCannotResume(t *testing.T) {
	d := newDuo(t, Driver{}, Driver{})
	m := newMockLink(t, d.ln, allPaths)
	resume := func(request details) (details, error) {
		answer, _, err := greet(mockClient(t, d.ln.Addr().String(), ""), request)
		return answer, err
	}
	bad := m.badTokens(TCP, SharedMemory)
	bad["short"] = m.secret.id[:]
	for what, token := range bad {
		for _, asks := range []bool{false, true} {
			answer, err := resume(details{Token: token, Asks: asks})
			assert.Error(t, err, what)
			assert.Equal(t, details{Reason: answer.Reason, Unknown: what == "another link"}, answer, what)
		}
	}
	assert.Zero(t, d.server.links().WireChanges)

	older, _ := m.secret.token(TCP, 1)
	token, check := m.secret.token(TCP, 2)
	require.NoError(t, check(must(resume(details{Token: token})).Token))
	for what, token := range map[string][]byte{"replayed": token, "older": older} {
		_, err := resume(details{Token: token})
		assert.ErrorContains(t, err, "not the client's newest", what)
	}
}

func TestLinkThatHasEndedIsForgotten(t *testing.T) {
	d := newDuo(t, Driver{}, Driver{})
	c := mockClient(t, d.ln.Addr().String(), "")
	answer, _, err := greet(c, details{Paths: RDMA})
	require.NoError(t, err)
	require.NoError(t, c.Close())
	eventually(t, "its end", func() bool { return d.server.links().Open == 0 })

	secret, _ := parseSecret(answer.Secret)
	token, _ := secret.token(TCP, 1)
	_, _, err = greet(mockClient(t, d.ln.Addr().String(), ""), details{Token: token, Asks: true})
	assert.ErrorIs(t, err, errUnknownLink)
}
