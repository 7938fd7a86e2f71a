package auto

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/wv/wv/cm"
)

// A server makes up a secret for each link, and gives it to the client on the first wire. On each further
// wire both prove that they know it, without showing it. The client's attempts are numbered, and a server takes
// each number once, so a proof that has been overheard is of no use.
const (
	idSize, keySize, proofSize = 12, 32, 16
	tokenSize                  = idSize + 4 + proofSize
)

type (
	linkID [idSize]byte
	secret struct {
		id  linkID
		key [keySize]byte
	}
)

var errNoProof = fmt.Errorf("%w: the peer does not know the link's secret", cm.ErrProtocol)

func newSecret() (s secret) {
	rand.Read(s.id[:])
	rand.Read(s.key[:])
	return s
}

func (s *secret) marshal() []byte { return slices.Concat(s.id[:], s.key[:]) }

func parseSecret(b []byte) (s secret, ok bool) {
	if len(b) != idSize+keySize {
		return s, false
	}
	return secret{linkID(b), [keySize]byte(b[idSize:])}, true
}

// proof is bound to its side and its path, so that neither can pass for another.
func (s *secret) proof(side string, path Paths, attempt uint32) []byte {
	mac := hmac.New(sha256.New, s.key[:])
	_, _ = fmt.Fprintf(mac, "%s %x %d %d", side, s.id, path, attempt) // A hash never fails.
	return mac.Sum(nil)[:proofSize]
}

// token returns the client's proof with the link's id and the attempt's number, and the check for the server's reply.
func (s *secret) token(path Paths, attempt uint32) (token []byte, check func(reply []byte) error) {
	token = slices.Concat(s.id[:], binary.BigEndian.AppendUint32(nil, attempt), s.proof("client", path, attempt))
	return token, func(reply []byte) error {
		if len(reply) < proofSize || !hmac.Equal(reply[:proofSize], s.proof("server", path, attempt)) {
			return errNoProof
		}
		return nil
	}
}

// verify returns the attempt's number and the reply, if a token of at least tokenSize bytes is right.
func (s *secret) verify(path Paths, token []byte) (attempt uint32, reply []byte, ok bool) {
	attempt = binary.BigEndian.Uint32(token[idSize:])
	ok = hmac.Equal(token[idSize+4:tokenSize], s.proof("client", path, attempt))
	return attempt, s.proof("server", path, attempt), ok
}
