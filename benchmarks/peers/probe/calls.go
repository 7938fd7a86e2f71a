package main

import (
	"fmt"
	"net"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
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

// measureGrantCalls has a grant go with each request. The server writes the reply there, and then sends an empty message.
func measureGrantCalls(p probe) (figures, error) {
	rooms := make(chan *endpoint.Region, p.Count)
	for range p.Count {
		rooms <- must(p.provider.Alloc(p.Size, cm.Local))
	}
	return rates(p.MeasureCalls(func(request, reply []byte) error {
		room := <-rooms
		defer func() { rooms <- room }()
		ep := must(p.provider.NewEndpoint())
		defer ep.Free()
		advert := must(must(room.Grant(ep, 0, p.Size, cm.RemoteWrite)).Remote().MarshalBinary())
		written := ep.Recv(nil)
		err := irp.WaitAll(forever, ep.Connect(p.addr, cm.Params{PrivateData: append(advert, request...), AllowDiscard: true}), written)
		copy(reply, room.Bytes())
		return err
	}))
}

func serveGrantCalls(p probe) net.Addr {
	return p.serveEndpoints(func(ep *endpoint.Endpoint) {
		go func() {
			defer ep.Free()
			var room cm.Remote
			check(room.UnmarshalBinary(ep.PrivateData()[:cm.RemoteSize]))
			if err := ep.Accept(cm.Params{AllowDiscard: true}).Wait(forever); err == nil {
				reply := ep.NewBatch()
				reply.Write(ep.PrivateData()[cm.RemoteSize:], room)
				reply.Send()
				_ = reply.Post().Wait(forever) // The client reports a failure.
			}
		}()
	})
}
