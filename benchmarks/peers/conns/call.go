package main

import (
	"errors"
	"io"
	"net"
)

// call sends request, and fills reply, which is as long, with its echo.
type call func(request, reply []byte) error

// callRate returns the calls per second of o.conns callers.
func callRate(o options, c call) (float64, error) {
	return rate(o.trips(), func() (net.Conn, error) { return &caller{call: c}, nil })
}

// caller presents a call as a round trip, so that one loop times and checks every work.
// That loop uses only Write, Read and Close, and leaves a request alone until its reply.
type caller struct {
	net.Conn
	call    call
	request []byte
}

func (c *caller) Write(request []byte) (int, error) {
	c.request = request
	return len(request), nil
}

func (c *caller) Read(reply []byte) (int, error) {
	if err := c.call(c.request, reply); err != nil {
		return 0, err
	}
	return len(reply), nil
}

func (c *caller) Close() error { return nil }

func measureDial(o options, dial dialer) (float64, error) {
	return callRate(o, func(request, reply []byte) error {
		conn, err := dial()
		if err != nil {
			return err
		}
		return errors.Join(exchange(conn, request, reply), conn.Close())
	})
}

func exchange(conn net.Conn, request, reply []byte) error {
	if _, err := conn.Write(request); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, reply)
	return err
}
