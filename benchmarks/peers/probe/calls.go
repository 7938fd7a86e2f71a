package main

import (
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

// measureCalls gives each call an endpoint of its own. The request goes with the Connect, and the reply with the Accept.
func measureCalls(p probe) (figures, error) {
	return rates(p.MeasureCalls(func(request, reply []byte) error {
		ep, err := p.provider.Dial(forever, p.addr, cm.Params{PrivateData: request})
		if err != nil {
			return err
		}
		defer ep.Free()
		if n := copy(reply, ep.PrivateData()); n != len(reply) {
			return fmt.Errorf("the reply has %d bytes, want %d", n, len(reply))
		}
		return nil
	}))
}

// serveCalls gives each call a goroutine, as gRPC does.
func serveCalls(p probe) net.Addr {
	return p.serveEndpoints(func(ep *endpoint.Endpoint) {
		go func() {
			defer ep.Free()
			_ = ep.Accept(cm.Params{PrivateData: ep.PrivateData()}).Wait(forever) // The client reports a failure.
		}()
	})
}
