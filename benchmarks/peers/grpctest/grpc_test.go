// Package grpctest checks that gRPC runs over rdmanet.
package grpctest

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet"
	"github.com/wv/wv/tests/testnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echo is a service whose one stream sends each message back.
var echo = grpc.ServiceDesc{ServiceName: "Echo", Streams: []grpc.StreamDesc{{
	StreamName: "Chat", ClientStreams: true, ServerStreams: true,
	Handler: func(_ any, stream grpc.ServerStream) error {
		for {
			var m wrapperspb.BytesValue
			err := stream.RecvMsg(&m)
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err == nil {
				err = stream.SendMsg(&m)
			}
			if err != nil {
				return err
			}
		}
	},
}}}

// connect serves health and echo on one provider, and returns a client on another.
func connect(t *testing.T, n *testnet.Net) (_ *grpc.ClientConn, serving *endpoint.Provider) {
	serving, calling := n.Provider(t, endpoint.Config{}), n.Provider(t, endpoint.Config{})
	ln, err := rdmanet.Listen(serving, n.AnyPort())
	require.NoError(t, err)
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	server.RegisterService(&echo, nil)
	var running errgroup.Group
	running.Go(func() error { return server.Serve(ln) })
	t.Cleanup(func() {
		server.Stop()
		if err := running.Wait(); err != nil {
			assert.ErrorIs(t, err, net.ErrClosed)
		}
	})

	client, err := grpc.NewClient("passthrough:///"+ln.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return rdmanet.Dial(ctx, calling, addr) }))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client, serving
}

func TestUnary(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		conn, serving := connect(t, n)
		client, ctx := grpc_health_v1.NewHealthClient(conn), testnet.Context(t)
		reply, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		require.NoError(t, err)
		assert.Equal(t, grpc_health_v1.HealthCheckResponse_SERVING, reply.GetStatus())
		_, err = client.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: "absent"})
		assert.Equal(t, codes.NotFound, status.Code(err))
		assert.EqualValues(t, 1, serving.Stats().Accepts, "both calls use one connection of the provider")
	})
}

// The largest messages exceed both HTTP/2's first window and rdmanet's credits.
func TestStreamInBothDirections(t *testing.T) {
	var messages [][]byte
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{1, 1 << 20, 0, 32 << 10, 3 << 20, 100} {
		m := make([]byte, size)
		_, _ = random.Read(m)
		messages = append(messages, m)
	}
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		conn, _ := connect(t, n)
		stream, err := conn.NewStream(testnet.Context(t), &echo.Streams[0], "/Echo/Chat")
		require.NoError(t, err)
		var sending errgroup.Group
		sending.Go(func() error {
			for _, m := range messages {
				if err := stream.SendMsg(wrapperspb.Bytes(m)); err != nil {
					return err
				}
			}
			return stream.CloseSend()
		})
		var got wrapperspb.BytesValue
		for i, want := range messages {
			require.NoError(t, stream.RecvMsg(&got))
			require.True(t, slices.Equal(want, got.GetValue()), "message %d", i)
		}
		assert.ErrorIs(t, stream.RecvMsg(&got), io.EOF)
		assert.NoError(t, sending.Wait())
	})
}

func TestStreamEndsWithTheServersProvider(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n *testnet.Net) {
		conn, serving := connect(t, n)
		watch, err := grpc_health_v1.NewHealthClient(conn).Watch(testnet.Context(t), &grpc_health_v1.HealthCheckRequest{})
		require.NoError(t, err)
		_, err = watch.Recv()
		require.NoError(t, err)
		require.NoError(t, serving.Close())
		_, err = watch.Recv()
		assert.Equal(t, codes.Unavailable, status.Code(err), "%v", err)
	})
}
