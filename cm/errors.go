package cm

import (
	"bytes"
	"errors"
	"fmt"
)

// These errors mean the same on every transport. Test for them with [errors.Is].
var (
	// ErrRefused means that nobody listens at the address, or that the listener is
	// full. No application saw the request, so it is safe to make it again.
	ErrRefused = errors.New("connection refused")
	// ErrUnreachable means that there is no way to the peer, or that it has vanished.
	ErrUnreachable = errors.New("peer unreachable")
	// ErrLimit means that a call would exceed a limit of the transport or provider.
	ErrLimit = errors.New("limit exceeded")
	// ErrDisconnected means that the connection has ended.
	ErrDisconnected = errors.New("disconnected")
	// ErrDeviceRemoved means that the device is gone. Only teardown still works.
	ErrDeviceRemoved = errors.New("device removed")
	// ErrAccess means a transfer with a wrong key, range or right.
	ErrAccess = errors.New("remote access denied")
	// ErrNoReceive means that a message arrived with no receive posted.
	ErrNoReceive = errors.New("no receive posted")
	// ErrTooLong means that a message was longer than the receive's buffer.
	ErrTooLong = errors.New("message too long for the receive buffer")
	// ErrUndelivered means that Sends or Writes have succeeded which the peer does not
	// have, or has not confirmed.
	ErrUndelivered = errors.New("completed transfers may not have been delivered")
	// ErrDiscarded is a reason for ErrUndelivered: the peer ended the connection in order without
	// them. [Params.AllowDiscard] excuses that.
	ErrDiscarded = errors.New("the peer ended the connection without receiving them")
	// ErrUnreceived means that messages have arrived which no receive has taken.
	ErrUnreceived = errors.New("messages are unreceived")
	// ErrBadMemory means that touching memory faulted, as it does in a mapping that is
	// read-only, truncated or on a full disk.
	ErrBadMemory = errors.New("bad memory")
	// ErrProtocol means that one side broke the transport's protocol.
	ErrProtocol = errors.New("protocol error")
	// ErrTLS means that one side does not accept the other's certificate, or that only one uses TLS. No
	// application saw the request. The error also matches that of crypto/tls, if there is one.
	ErrTLS = errors.New("TLS handshake failed")
)

// RejectError means that the peer's application declined the connection.
type RejectError struct {
	// Data is the private data that it gave.
	Data []byte
}

// Error quotes the start of Data, so that a peer's bytes stay inert in a log.
func (e *RejectError) Error() string {
	if data := trimPadding(e.Data); len(data) > 0 {
		return fmt.Sprintf("rejected by the peer: %+.64q", data)
	}
	return "rejected by the peer"
}

func trimPadding(b []byte) []byte { return bytes.TrimRight(b, "\x00") }
