package auto

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/internal/cmerr"
)

// These are a client's attempts at a further wire for its link.

func (s *client) token(path Paths) ([]byte, func([]byte) error) {
	s.attempts++
	return s.secret.token(path, s.attempts)
}

// attach returns a wire on w, which the server then uses in place of the one that it had.
func (s *client) attach(ctx context.Context, w *way) (wire link.Wire, path link.Path, err error) {
	var device string
	switch w.path {
	case SharedMemory:
		token, check := s.token(SharedMemory)
		abstract := s.TLS == nil || s.namespace != "" && s.namespace == networkNamespace()
		wire, err = dialShared(ctx, abstract, s.Directory, s.socket, token, check)
	case RDMA:
		wire, device, err = s.attachOverDevice(ctx, w)
	default:
		return s.attachOverTCP(ctx, []*way{w})
	}
	s.tried(w, err)
	return wire, w.path.shown(device), err
}

func (s *client) tried(w *way, err error) {
	if err != nil {
		w.failed(err)
	} else {
		s.current, s.since, w.failure, w.proven = w, time.Now(), nil, true
	}
}

// attachOverDevice looks at both sides' devices again after a failure, since either may have been replaced.
func (s *client) attachOverDevice(ctx context.Context, w *way) (_ link.Wire, name string, _ error) {
	devices, err := s.usableDevices()
	i := slices.IndexFunc(devices, func(d rdmacm.Device) bool { return slices.Contains(d.Addrs, w.local) })
	if i < 0 {
		return nil, "", cmp.Or(err, fmt.Errorf("no device has the address %v any more", w.local))
	}
	name = devices[i].Name
	if w.failure != nil {
		asking, cancel := context.WithTimeout(ctx, 2*time.Second)
		_ = s.ask(asking) // The old offer may still be good.
		cancel()
	}
	d, err := s.device(name)
	if err != nil {
		return nil, "", err
	}
	token, check := s.token(RDMA)
	wire, err := d.Attach(ctx, link.Target{From: w.local.String(), Addr: w.address()}, token, check)
	if err == nil {
		wire, err = s.linkTLS.secureWire(ctx, tls.Client, wire)
	}
	return wire, name, err
}

// ask finds out whether the server is there, and brings the ports of its devices up to date.
func (s *client) ask(ctx context.Context) error {
	tcp, w, err := s.dialAny(ctx, s.waysOf(TCP))
	if err != nil {
		return s.judge(w, err)
	}
	defer tcp.Close()
	var answer details
	err = exchange(ctx, tcp, func() (err error) {
		answer, _, err = s.greetAgain(ctx, &opening{Conn: tcp}, true)
		return err
	})
	if err != nil {
		return s.judge(w, err)
	}
	for _, w := range s.waysOf(RDMA) {
		if i := slices.IndexFunc(answer.Offers.RDMA, func(o deviceOffer) bool { return o.Addr.Addr() == w.remote.Addr() }); i >= 0 {
			w.remote = answer.Offers.RDMA[i].Addr
		}
	}
	return nil
}

var errServerGone = fmt.Errorf("%w: the peer has exited, or closed its listener", cm.ErrDisconnected)

// judge takes the failure of a way over TCP, and returns an error that matches errServerGone if the link cannot go on. A way
// that was only offered says nothing about the server, and is forgotten if it leads to another.
func (s *client) judge(w *way, err error) error {
	stranger := errors.Is(err, errUnknownLink) || errors.Is(err, errClearServer) || errors.Is(err, errTLSServer)
	switch {
	case w.proven && errors.Is(err, cmerr.ErrNoListener):
		return fmt.Errorf("%w: nobody listens there now", errServerGone)
	case w.proven && stranger:
		return fmt.Errorf("%w: the server does not know the link, so it has restarted or is another one", errServerGone)
	case !w.proven && (stranger || errors.Is(err, errPlainServer)):
		s.ways = slices.DeleteFunc(s.ways, func(other *way) bool { return other == w })
	}
	return err
}

func (s *client) greetAgain(ctx context.Context, o *opening, asks bool) (details, []byte, error) {
	if err := s.secureAgain(ctx, o); err != nil {
		return details{}, nil, err
	}
	token, check := s.token(TCP)
	answer, rest, err := greet(o, details{Token: token, Asks: asks})
	if err == nil {
		err = check(answer.Token)
	}
	return answer, rest, err
}

// attachOverTCP uses the first of the ways that takes a connection.
func (s *client) attachOverTCP(ctx context.Context, ways []*way) (link.Wire, link.Path, error) {
	tcp, w, err := s.dialAny(ctx, ways)
	var wire link.Wire
	if err == nil {
		wire, err = link.Greet(ctx, tcp, func() (link.Wire, error) {
			o := &opening{Conn: tcp}
			_, rest, err := s.greetAgain(ctx, o, false)
			if err != nil {
				return nil, err
			}
			return s.wireOn(o, rest), nil
		})
	}
	s.tried(w, err)
	return wire, TCP.shown(""), s.judge(w, err)
}

// headStart is how long each TCP address is tried before the next joins it.
const headStart = 20 * time.Millisecond

// maxDialTime keeps a path that comes back from waiting for TCP's ever rarer repeats.
const maxDialTime = 3 * time.Second

// dialAny gives each way a head start on the next. If none connects, the refusal of a proven way goes before any other error.
func (s *client) dialAny(ctx context.Context, ways []*way) (tcp *net.TCPConn, w *way, err error) {
	type result struct {
		tcp *net.TCPConn
		way *way
		err error
	}
	ctx, cancel := context.WithTimeout(ctx, maxDialTime)
	defer cancel()
	results := make(chan result)
	for i, w := range ways {
		go func() {
			select {
			case <-time.After(time.Duration(i) * headStart):
			case <-ctx.Done():
			}
			tcp, err := s.dialTCP(ctx, w.local, w.address())
			results <- result{tcp, w, err}
		}()
	}
	for range ways {
		switch r := <-results; {
		case tcp != nil && r.tcp != nil:
			_ = r.tcp.Close()
		case r.tcp != nil:
			tcp, w, err = r.tcp, r.way, nil
			cancel()
		case tcp == nil && (err == nil || r.way.proven && errors.Is(r.err, cmerr.ErrNoListener)):
			w, err = r.way, r.err
		}
	}
	return tcp, w, err
}
