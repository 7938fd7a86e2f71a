package cmtest_test

import (
	"testing"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/tests/testnet"
)

// The types below are what a user writes to trace or to change a transport. They use package cm
// alone, and hide every concrete type of the transport inside.
type (
	wrappedDriver    struct{ cm.Driver }
	wrappedTransport struct{ cm.Transport }
	wrappedSink      struct{ cm.ListenSink }
	wrappedID        struct{ cm.ID }
)

func (d wrappedDriver) Open(options cm.Options) (cm.Transport, error) {
	t, err := d.Driver.Open(options)
	return wrappedTransport{t}, err
}

func (t wrappedTransport) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := t.Transport.NewID(sink)
	return wrappedID{id}, err
}

func (t wrappedTransport) Listen(addr string, sink cm.ListenSink) (cm.Listener, error) {
	return t.Transport.Listen(addr, wrappedSink{sink})
}

func (s wrappedSink) Request(id cm.ID, e cm.Event) cm.Sink {
	return s.ListenSink.Request(wrappedID{id}, e)
}

func TestWrappedTransportConforms(t *testing.T) {
	testnet.EachAtOnce(t, func(t *testing.T, n *testnet.Net) {
		cmtest.Run(t, cmtest.Config{Driver: wrappedDriver{n.Driver}, Host: n.Host})
	})
}
