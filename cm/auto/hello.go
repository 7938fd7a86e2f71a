package auto

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
)

// Each TCP connection starts with a hello from each side, the client's first, and inside TLS if there is that.
// It is two lines of text, and an empty one:
//
//	wv-link VERSION ROLE FEATURES
//	CRC DETAILS
//
// To an HTTP server that is a bad request which is complete, so it answers at once. The features are bits
// in hex. There are none yet, and unknown ones are ignored, as are further lines before the empty one. The details are
// JSON, whose unknown fields are ignored too, and the CRC-32 is theirs, in hex.
// The role keeps a server that echoes from passing for a listener.
const (
	magic    = "wv-link "
	version  = 1
	helloEnd = "\r\n\r\n"
	maxHello = 16 << 10

	roleRequest = "request"
	roleAccept  = "accept"
	roleRefusal = "refusal"
)

type hello struct {
	version int
	role    string
	details
}

type details struct {
	// Paths is the sender's [Driver.Paths], when a link is set up.
	Paths Paths `json:"paths,omitempty"`
	// From and To are the connection's addresses as the client knows them. They tell the server of a proxy in between.
	From netip.AddrPort `json:"from,omitzero"`
	To   netip.AddrPort `json:"to,omitzero"`
	// Secret is that of a new link.
	Secret []byte `json:"secret,omitempty"`
	// Token is the proof, either way, for a link that exists. With Asks, the client wants only the offers, and no wire.
	Token []byte `json:"token,omitempty"`
	Asks  bool   `json:"asks,omitempty"`

	Offers offers `json:"offers,omitzero"`
	// Lifetime is for how long the sender would take connections on a new link with TLS. The server's is at most the
	// client's, so it knows when the client will need the next link.
	Lifetime time.Duration `json:"lifetime,omitempty"`

	// Reason is that of a refusal. Unknown says that the server has no link with the token's id.
	Reason  string `json:"reason,omitempty"`
	Unknown bool   `json:"unknown,omitempty"`
	// TLS is set in a refusal that a server with TLS sends in clear.
	TLS bool `json:"tls,omitempty"`
}

// unproxied reports whether the client's own socket is at the far end of a connection with those addresses. A proxy on the
// client's host may by chance get the client's port too, but then the client has dialled another place on that host.
func (d details) unproxied(local, remote netip.AddrPort) bool {
	dialled := d.To.Addr()
	return d.From == remote && (d.To == local || !dialled.IsLoopback() && dialled != local.Addr())
}

// offers are the further ways to a listener, and why there is none of a kind.
type offers struct {
	SharedMemory string           `json:"shm,omitempty"` // the name of a Unix socket
	RDMA         []deviceOffer    `json:"rdma,omitempty"`
	TCP          []netip.AddrPort `json:"tcp,omitempty"`

	// Namespace is the network namespace of that socket, for a link with TLS.
	Namespace string `json:"netns,omitempty"`

	NoSharedMemory string `json:"no_shm,omitempty"`
	NoRDMA         string `json:"no_rdma,omitempty"`
}

type deviceOffer struct {
	Addr netip.AddrPort `json:"addr"`
	// These are the Name and Kind of [rdmacm.Device].
	Device string `json:"device"`
	Kind   string `json:"kind"`
}

// maxOffers bounds the addresses of each kind.
const maxOffers = 64

var errNoHello = errors.New("not a hello")

func sendHello(socket io.Writer, role string, d details) error {
	text, err := json.Marshal(d)
	if err == nil {
		_, err = fmt.Fprintf(socket, "%s%d %s 0\r\n%08x %s%s", magic, version, role, crc32.ChecksumIEEE(text), text, helloEnd)
	}
	return explain(err)
}

// receiveHello also returns the bytes that it has read behind the hello, or all that it has read if there is no whole one.
// It fails at the first that cannot belong to one.
func receiveHello(socket io.Reader) (h hello, rest []byte, err error) {
	for b := make([]byte, 0, 1024); ; b = slices.Grow(b, 256) {
		n, err := socket.Read(b[len(b):cap(b)])
		b = b[:len(b)+n]
		text, rest, whole := bytes.Cut(b, []byte(helloEnd))
		switch {
		case !strings.HasPrefix(magic, string(b[:min(len(b), len(magic))])) || !whole && len(b) >= maxHello:
			return hello{}, b, errNoHello
		case whole:
			h, err = parseHello(string(text))
			return h, rest, err
		case hasBrokenLineEnd(string(b)):
			return hello{}, nil, errDamagedHello
		case err != nil:
			return hello{}, b, explain(err)
		}
	}
}

// hasBrokenLineEnd keeps a reader from waiting for the end of a hello when it is that end which is damaged.
func hasBrokenLineEnd(start string) bool {
	return strings.ContainsAny(strings.ReplaceAll(strings.TrimSuffix(start, "\r"), "\r\n", ""), "\r\n")
}

var errDamagedHello = link.BadInput("hello")

// parseHello leaves out the details of another version.
func parseHello(text string) (h hello, err error) {
	lines := strings.Split(text, "\r\n")
	fields := strings.Fields(strings.TrimPrefix(lines[0], magic))
	if len(fields) < 3 {
		return hello{}, errDamagedHello
	}
	h.version, err = strconv.Atoi(fields[0])
	h.role = fields[1]
	if err != nil || h.role != roleRequest && h.role != roleAccept && h.role != roleRefusal {
		return hello{}, errDamagedHello
	}
	if h.version != version {
		return h, nil
	}
	if len(lines) < 2 {
		return hello{}, errDamagedHello
	}
	sum, details, _ := strings.Cut(lines[1], " ")
	if sum != fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(details))) {
		return hello{}, errDamagedHello
	}
	if err := json.Unmarshal([]byte(details), &h.details); err != nil {
		return hello{}, errDamagedHello
	}
	return h, nil
}

var (
	errNoAnswer    = fmt.Errorf("%w: the server closed without an answer: it is stopping, or does not use auto.Driver", cm.ErrRefused)
	errPlainServer = fmt.Errorf("%w: the server does not use auto.Driver: use it on both sides, or on neither", cm.ErrProtocol)
	errPlainClient = fmt.Errorf("%w: the client does not use auto.Driver, or has another version of it", cm.ErrProtocol)
	// An attempt may cross the end of its link, so a listener does not report this one.
	errUnknownLink = fmt.Errorf("%w: the server does not know the link", link.ErrPeerGone)
)

// exchange is [link.Greet] for calls that make no wire.
func exchange(ctx context.Context, socket net.Conn, calls func() error) error {
	_, err := link.Greet(ctx, socket, func() (link.Wire, error) { return nil, calls() })
	return err
}

// greet is the client's part. It returns what the server has said, and the bytes behind that.
func greet(socket io.ReadWriter, request details) (details, []byte, error) {
	if err := sendHello(socket, roleRequest, request); err != nil {
		return details{}, nil, err
	}
	h, rest, err := receiveHello(socket)
	switch {
	case errors.Is(err, link.ErrPeerGone):
		err = errNoAnswer
	case errors.Is(err, errNoHello) || err == nil && h.role == roleRequest:
		err = errPlainServer
	case err != nil:
	case h.version != version:
		err = fmt.Errorf("%w: the listener has version %d of auto's protocol, and this side has version %d", cm.ErrProtocol, h.version, version)
	case h.role == roleRefusal && h.TLS:
		err = errTLSServer
	case h.role == roleRefusal && h.Unknown:
		err = errUnknownLink
	case h.role == roleRefusal:
		err = link.Declined(h.Reason)
	}
	return h.details, rest, err
}
