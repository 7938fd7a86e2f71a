package perf

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/hostport"
)

// A guest listener has no port. It gets the requests that come to the provider's other listeners
// with its name in their private data. So a test of Conn can have a listener of package rdmanet on
// the port of "wvsim serve", although that package takes no endpoint from another listener.

const (
	guestPrefix   = "wv-perf-guest-"
	guestNameSize = len(guestPrefix) + 16
)

// guestData returns the private data of a request for a guest, which is its name.
func guestData(guest uint64) []byte { return fmt.Appendf(nil, "%s%016x", guestPrefix, guest) }

// guestAddr returns the address at which a guest listens.
func guestAddr(guest uint64) string { return string(guestData(guest)) + ":0" }

// SharePort returns a driver whose providers can have guest listeners.
func SharePort(driver cm.Driver) cm.Driver { return sharingDriver{driver} }

type sharingDriver struct{ cm.Driver }

func (d sharingDriver) Open(options cm.Options) (cm.Transport, error) {
	t, err := d.Driver.Open(options)
	if err != nil {
		return nil, err
	}
	return &sharingTransport{Transport: t, guests: map[string]cm.ListenSink{}}, nil
}

type sharingTransport struct {
	cm.Transport

	mu     sync.Mutex // is held during a call of a guest's sink, so that none follows its Destroy
	guests map[string]cm.ListenSink
}

func (t *sharingTransport) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	name := strings.TrimSuffix(addr, ":0")
	if !strings.HasPrefix(name, guestPrefix) {
		return t.Transport.Listen(addr, hostSink{sink, t})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.guests[name] != nil {
		return nil, errors.New("another test has the same number")
	}
	t.guests[name] = sink
	return guestListener{name, t}, nil
}

// hostSink is the sink of a listener that has a port.
type hostSink struct {
	cm.ListenSink
	t *sharingTransport
}

// Request looks for the name anywhere in the data, since rdmanet puts its own header first.
func (s hostSink) Request(id cm.ID, e cm.Event) cm.Sink {
	at := bytes.Index(e.Data, []byte(guestPrefix))
	if at < 0 || len(e.Data) < at+guestNameSize {
		return s.ListenSink.Request(id, e)
	}
	s.t.mu.Lock()
	defer s.t.mu.Unlock()
	if guest := s.t.guests[string(e.Data[at:][:guestNameSize])]; guest != nil {
		return guest.Request(id, e)
	}
	return nil
}

type guestListener struct {
	name string
	t    *sharingTransport
}

func (l guestListener) Addr() net.Addr { return &hostport.Addr{Net: "guest", Host: l.name} }

func (l guestListener) Destroy() {
	l.t.mu.Lock()
	defer l.t.mu.Unlock()
	delete(l.t.guests, l.name)
}
