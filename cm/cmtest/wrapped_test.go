package cmtest_test

import (
	"testing"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/cmtest"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/sim"
	"github.com/wv/wv/endpoint/endpointtest"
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

// The wrappers see only a transport's own types, which auto, shm and mux all take from the link
// engine. So one of those stands for the three, and each runs the suite in its own package.
func TestWrappedTransportConforms(t *testing.T) {
	for name, driver := range map[string]cm.Driver{"sim": endpointtest.Fabric(t, sim.Config{}), "iwarp": iwarp.Driver{}, "auto": auto.Driver{}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmtest.Run(t, cmtest.Config{Driver: wrappedDriver{driver}, Host: "127.0.0.1"})
		})
	}
}
