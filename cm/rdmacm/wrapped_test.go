//go:build rdma && guest

package rdmacm_test

import (
	"testing"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

// wrapped opens a provider that sees its outgoing ids through wrap.
func wrapped(t *testing.T, n *testnet.Net, config endpoint.Config, wrap func(cm.ID) cm.ID) *endpoint.Provider {
	return (&testnet.Net{Driver: wrapper{driver: n.Driver, wrap: wrap}}).Provider(t, config)
}

// wrapper is a driver, and then its transport.
type wrapper struct {
	cm.Transport
	driver cm.Driver
	wrap   func(cm.ID) cm.ID
}

func (w wrapper) Open(options cm.Options) (_ cm.Transport, err error) {
	w.Transport, err = w.driver.Open(options)
	return w, err
}

func (w wrapper) NewID(sink cm.Sink) (cm.ID, error) {
	id, err := w.Transport.NewID(sink)
	if err != nil {
		return nil, err
	}
	return w.wrap(id), nil
}
