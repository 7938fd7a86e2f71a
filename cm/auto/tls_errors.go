package auto

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
)

// These say why a handshake has failed.

var (
	errClearServer = fmt.Errorf("%w: the server does not use TLS: set Driver.TLS on both sides, or on neither", cm.ErrTLS)
	errClearClient = fmt.Errorf("%w: the client does not use TLS: set Driver.TLS on both sides, or on neither", cm.ErrTLS)
	errTLSServer   = fmt.Errorf("%w: the server uses TLS, and this side does not: set Driver.TLS on both sides, or on neither", cm.ErrTLS)
	errTLSClient   = fmt.Errorf("%w: the client uses TLS, and this side does not: set Driver.TLS on both sides, or on neither", cm.ErrTLS)

	errNoCertificate = errors.New("a listener with Driver.TLS needs Certificates, GetCertificate or GetConfigForClient")
)

// asksForTLS reports whether a client's first bytes are those of this driver with TLS, and not of another user of TLS.
func asksForTLS(first []byte) bool {
	return len(first) > 0 && first[0] == handshakeRecord && bytes.Contains(first, []byte(firstProtocol))
}

// handshakeError is an error of crypto/tls, whose text may have names from a peer's certificate.
type handshakeError struct {
	cause error
	note  string // what that does not say
}

func (e *handshakeError) Unwrap() []error { return []error{cm.ErrTLS, e.cause} }

func (e *handshakeError) Error() string {
	quoted := strconv.QuoteToASCII(fmt.Sprintf("%.500s", e.cause))
	text := cm.ErrTLS.Error() + ": " + strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
	if e.note != "" {
		text += " (" + e.note + ")"
	}
	return text
}

// underlayError is a failure of what is underneath a handshake. Its type tells it from an error of
// a user's callback, which may match anything.
type underlayError struct{ error }

func (e underlayError) Unwrap() error { return e.error }

// fromUnderlay takes nil too.
func fromUnderlay(err error) error {
	if err == nil {
		return nil
	}
	return underlayError{err}
}

// explainHandshake tells the failures of TLS itself from those of the connection underneath. It takes nil too.
func explainHandshake(err error) error {
	op, _ := errors.AsType[*net.OpError](err)
	under, isUnder := errors.AsType[underlayError](err)
	switch {
	case err == nil:
		return nil
	case isUnder:
		return explain(under.error)
	case err == io.EOF: //nolint:errorlint // crypto/tls returns it as it is for a peer that says that it closes
		return link.ErrPeerGone
	case op != nil && op.Op == "remote error" && op.Err.Error() == tls.AlertError(certificateRequired).Error():
		return &handshakeError{err, "the client has no certificate from an authority in the server's ClientCAs"}
	}
	return &handshakeError{cause: err}
}

// certificateRequired is an alert of RFC 8446, section 6.
const certificateRequired = 116

// crypto/tls has one alert for all that a client finds wrong with a certificate. So a client adds one of these
// objections, and the server's log has the cause too. They are sent in clear, and so name no names.
var objections = map[string]string{
	"authority": "the client says that this side's certificate is signed by an unknown authority",
	"name":      "the client says that this side's certificate is not valid for the name that it has dialled",
	"time":      "the client says that this side's certificate has expired or is not yet valid",
}

// objection returns a key of objections, or nothing.
func objection(err error) string {
	if _, is := errors.AsType[x509.UnknownAuthorityError](err); is {
		return "authority"
	}
	if _, is := errors.AsType[x509.HostnameError](err); is {
		return "name"
	}
	if invalid, is := errors.AsType[x509.CertificateInvalidError](err); is && invalid.Reason == x509.Expired {
		return "time"
	}
	return ""
}
