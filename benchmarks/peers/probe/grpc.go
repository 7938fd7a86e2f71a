package main

import (
	"context"
	"fmt"
	"math"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

var echoService = grpc.ServiceDesc{ServiceName: "Echo", Methods: []grpc.MethodDesc{{
	MethodName: "Call",
	Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		m := new(wrapperspb.BytesValue)
		return m, decode(m)
	},
}}}

// forGRPC leaves TLS to gRPC's own credentials, as its users do.
func (p probe) forGRPC() (probe, credentials.TransportCredentials) {
	config := p.config
	if config == nil {
		return p, insecure.NewCredentials()
	}
	p.network = *p.clear
	return p, credentials.NewTLS(config)
}

func measureGRPC(p probe) (figures, error) {
	p, security := p.forGRPC()
	client, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(security),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return p.connect() }))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return rates(p.MeasureCalls(func(request, reply []byte) error {
		var echo wrapperspb.BytesValue
		if err := client.Invoke(forever, "/Echo/Call", wrapperspb.Bytes(request), &echo); err != nil {
			return err
		}
		if len(echo.GetValue()) != len(reply) {
			return fmt.Errorf("the reply has %d bytes, want %d", len(echo.GetValue()), len(reply))
		}
		copy(reply, echo.GetValue())
		return nil
	}))
}

func serveGRPC(p probe) net.Addr {
	p, security := p.forGRPC()
	server, ln := grpc.NewServer(grpc.Creds(security), grpc.MaxRecvMsgSize(math.MaxInt32)), must(p.listen())
	server.RegisterService(&echoService, nil)
	go func() { _ = server.Serve(ln) }() // The client reports a failure.
	return ln.Addr()
}
