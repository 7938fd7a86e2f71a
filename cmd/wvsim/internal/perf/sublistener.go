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

// A sublistener has no port. It gets the requests that come to the provider's other listeners
// with its name in their private data. So a test of Conn can have a listener of package rdmanet on
// the port of "wvsim serve", although that package takes no endpoint from another listener.

const (
	namePrefix = "wv-perf-test-"
	nameSize   = len(namePrefix) + 16
)

// sublistenerName returns the private data of a request for the sublistener with that number.
func sublistenerName(number uint64) []byte { return fmt.Appendf(nil, "%s%016x", namePrefix, number) }

// sublistenerAddr returns the address at which a sublistener listens.
func sublistenerAddr(number uint64) string { return string(sublistenerName(number)) + ":0" }

// SharePort returns a driver whose providers can have sublisteners.
func SharePort(driver cm.Driver) cm.Driver { return sharingDriver{driver} }

type sharingDriver struct{ cm.Driver }

func (d sharingDriver) Open(options cm.Options) (cm.Transport, error) {
	t, err := d.Driver.Open(options)
	if err != nil {
		return nil, err
	}
	return &sharingTransport{Transport: t, sublisteners: map[string]cm.ListenSink{}}, nil
}

type sharingTransport struct {
	cm.Transport

	mu           sync.Mutex // is held during a call of a sublistener's sink, so that none follows its Destroy
	sublisteners map[string]cm.ListenSink
}

func (t *sharingTransport) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	name := strings.TrimSuffix(addr, ":0")
	if !strings.HasPrefix(name, namePrefix) {
		return t.Transport.Listen(addr, portSink{sink, t})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sublisteners[name] != nil {
		return nil, errors.New("another test has the same number")
	}
	t.sublisteners[name] = sink
	return sublistener{name, t}, nil
}

// portSink is the sink of a listener that has a port.
type portSink struct {
	cm.ListenSink
	t *sharingTransport
}

// Request looks for the name anywhere in the data, since rdmanet puts its own header first.
func (s portSink) Request(id cm.ID, e cm.Event) cm.Sink {
	at := bytes.Index(e.Data, []byte(namePrefix))
	if at < 0 || len(e.Data) < at+nameSize {
		return s.ListenSink.Request(id, e)
	}
	s.t.mu.Lock()
	defer s.t.mu.Unlock()
	if sink := s.t.sublisteners[string(e.Data[at:][:nameSize])]; sink != nil {
		return sink.Request(id, e)
	}
	return nil
}

type sublistener struct {
	name string
	t    *sharingTransport
}

func (l sublistener) Addr() net.Addr { return &hostport.Addr{Net: "sublistener", Host: l.name} }

func (l sublistener) Destroy() {
	l.t.mu.Lock()
	defer l.t.mu.Unlock()
	delete(l.t.sublisteners, l.name)
}
