package main

import (
	"context"
	"fmt"
	"math"
	"net"

	"google.golang.org/grpc"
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

func measureGRPC(o options, dial dialer) (float64, error) {
	client, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return dial() }))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	return callRate(o, func(request, reply []byte) error {
		var echo wrapperspb.BytesValue
		if err := client.Invoke(context.Background(), "/Echo/Call", wrapperspb.Bytes(request), &echo); err != nil {
			return err
		}
		if len(echo.GetValue()) != len(reply) {
			return fmt.Errorf("the reply has %d bytes, want %d", len(echo.GetValue()), len(reply))
		}
		copy(reply, echo.GetValue())
		return nil
	})
}

func serveGRPC(_ context.Context, _ options, ln net.Listener) error {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(math.MaxInt32), grpc.WaitForHandlers(true))
	defer server.Stop()
	server.RegisterService(&echoService, nil)
	return server.Serve(ln)
}
