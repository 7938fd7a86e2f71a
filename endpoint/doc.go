// Package endpoint makes, uses and ends RDMA connections.
//
// Most programs open the transport of package cm/auto, which needs no device and takes the
// best of shared memory, RDMA and TCP:
//
//	p, err := endpoint.Open(auto.Driver{}, endpoint.Config{})
//
// A [Provider] owns one transport and a work queue. An [Endpoint] is one end of one
// connection. Its calls return at once with an [*irp.Request], which completes
// later. Every endpoint that a caller receives needs [Endpoint.Free].
//
// All methods are safe for concurrent use, and may be called from callbacks.
//
// Errors are [*net.OpError] values that name the operation and the address. Test
// their cause with [errors.Is] or [errors.As]: [net.ErrClosed] after Free or Close,
// [context.Canceled], [context.DeadlineExceeded], [ErrState], or an error of
// package cm.
package endpoint

// The lock order is in docs/reference/architecture.md. A transport calls its sinks with its own locks
// held, so no lock that a sink takes is ever held during a call to the transport.
