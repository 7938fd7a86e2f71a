package auto

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"github.com/wv/wv/cm/internal/link"
)

// opening is a TCP connection on which the hellos are yet to be exchanged. Once it has a session, it reads and writes that.
type opening struct {
	net.Conn
	session *session
	records *socketRecords
}

func (o *opening) tcp() *net.TCPConn { return o.Conn.(*net.TCPConn) }

func (o *opening) Read(b []byte) (int, error) {
	if o.session == nil {
		return o.Conn.Read(b)
	}
	n, err := o.session.Read(b)
	return n, explainHandshake(err) // A client hears only now that the server does not accept it.
}

func (o *opening) Write(b []byte) (int, error) {
	if o.session == nil {
		return o.Conn.Write(b)
	}
	return o.session.Write(b)
}

// wireOn follows the hellos, and takes the bytes that have been read behind them.
func (c *carrier) wireOn(o *opening, rest []byte) link.Wire {
	if o.session == nil {
		return c.newWire(o.tcp(), rest)
	}
	ahead, _ := o.records.input.Peek(o.records.input.Buffered()) // never fails
	return newTLSWire(o.session, &wireRecords{wire: c.newWire(o.tcp(), bytes.Clone(ahead))}, rest)
}

// socketRecords is a TCP connection as a handshake reads and writes it. It gives crypto/tls only the record that it
// asks for, so that a hello in clear, which says why the handshake fails, is left in the input.
type socketRecords struct {
	tcp   *net.TCPConn
	input *bufio.Reader
	left  int  // of the record that is being read
	turn  turn // for a server's part in a new link's handshake
}

// underlay prepares a handshake on o.
func (o *opening) underlay() *underlay {
	o.records = &socketRecords{tcp: o.tcp(), input: bufio.NewReader(o.Conn)}
	return &underlay{o.records, o.LocalAddr(), o.RemoteAddr()}
}

// The types of TLS records are these and the numbers between them.
const firstRecordType, handshakeRecord, lastRecordType = 20, 22, 23

var errNoRecord = errors.New("not a TLS record")

func (r *socketRecords) Read(b []byte) (int, error) {
	if r.left == 0 {
		start, err := r.peek(1)
		if err != nil {
			return 0, err
		}
		if start[0] < firstRecordType || start[0] > lastRecordType {
			return 0, errNoRecord
		}
		header, err := r.peek(recordHeader)
		if err != nil {
			return 0, err
		}
		r.left = recordHeader + int(binary.BigEndian.Uint16(header[3:]))
	}
	if _, err := r.peek(1); err != nil {
		return 0, err
	}
	n, err := r.input.Read(b[:min(len(b), r.left)])
	r.left -= n
	return n, err
}

// peek holds no turn while it waits for the peer.
func (r *socketRecords) peek(n int) ([]byte, error) {
	if r.input.Buffered() < n && r.turn.wanted() {
		r.turn.leave()
		defer r.turn.take()
	}
	b, err := r.input.Peek(n)
	return b, fromUnderlay(err)
}

func (r *socketRecords) Write(b []byte) (int, error) {
	n, err := r.tcp.Write(b)
	return n, fromUnderlay(err)
}

// lastWords closes the connection after a failed handshake, and returns the hello that the peer has sent in clear, if any. It
// gives the peer a moment to close first, since a reset could overtake what it has been told.
func (o *opening) lastWords(ctx context.Context) details {
	defer o.Close()
	_ = o.tcp().CloseWrite() // The peer may have gone.
	var input io.Reader = o.Conn
	if o.records != nil {
		input = o.records.input
	}
	ctx, cancel := context.WithTimeout(ctx, lastWordsTime)
	defer cancel()
	var rest []byte
	_ = exchange(ctx, o, func() (err error) { // What has come by then will do.
		rest, err = io.ReadAll(io.LimitReader(input, maxHello))
		return err
	})
	h, _, _ := receiveHello(bytes.NewReader(rest))
	return h.details
}

const lastWordsTime = time.Second
