package auto

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// A link starts with a hello from each side, the client's first. It is one line of text, and an empty one:
//
//	wv-link VERSION ROLE FEATURES [REASON]
//
// To an HTTP server that is a bad request which is complete, so it answers at once. The features are bits
// in hex. There are none yet, and unknown ones are ignored, as are further lines before the empty one.
// The role keeps a server that echoes from passing for a listener.
const (
	magic    = "wv-link "
	version  = 1
	helloEnd = "\r\n\r\n"
	maxHello = 4096

	roleRequest = "request"
	roleAccept  = "accept"
	roleRefusal = "refusal"
)

type hello struct {
	version      int
	role, reason string
}

var errNoHello = errors.New("not a hello")

func sendHello(socket io.Writer, role, reason string) error {
	line := strings.TrimSpace(fmt.Sprintf("%s%d %s 0 %s", magic, version, role, reason))
	_, err := io.WriteString(socket, line+helloEnd)
	return explain(err)
}

// receiveHello also returns the bytes that it has read behind the hello. It fails at the first that
// cannot belong to one.
func receiveHello(socket io.Reader) (h hello, rest []byte, err error) {
	b := make([]byte, 0, maxHello)
	for {
		n, err := socket.Read(b[len(b):cap(b)])
		b = b[:len(b)+n]
		text, rest, whole := bytes.Cut(b, []byte(helloEnd))
		switch {
		case !strings.HasPrefix(magic, string(b[:min(len(b), len(magic))])) || !whole && len(b) == maxHello:
			return hello{}, nil, errNoHello
		case whole:
			h, err = parseHello(string(text))
			return h, rest, err
		case err != nil:
			return hello{}, nil, explain(err)
		}
	}
}

func parseHello(text string) (h hello, err error) {
	line, _, _ := strings.Cut(text, "\r\n")
	fields := strings.SplitN(strings.TrimPrefix(line, magic), " ", 4)
	if len(fields) < 3 {
		return hello{}, errNoHello
	}
	h.version, err = strconv.Atoi(fields[0])
	h.role = fields[1]
	if err != nil || h.role != roleRequest && h.role != roleAccept && h.role != roleRefusal {
		return hello{}, errNoHello
	}
	if len(fields) == 4 {
		h.reason = fields[3]
	}
	return h, nil
}
