package main

import (
	"context"
	"fmt"
	"net"
	"os"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/shm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet"
)

const anyPort = "127.0.0.1:0"

// network is all that differs between wv and its rivals.
type network struct {
	dial   func(ctx context.Context, addr string) (net.Conn, error)
	listen func() (net.Listener, error)
	close  func() error
}

var networks = map[string]func() (network, error){
	"iwarp": func() (network, error) { return openWv(iwarp.Driver{}) },
	"shm":   func() (network, error) { return openWv(shm.Driver{}) },
	"tcp":   func() (network, error) { return goNet("tcp", anyPort), nil },
	"unix":  func() (network, error) { return goNet("unix", fmt.Sprint("@wv-conns-", os.Getpid())), nil },
}

func openWv(driver cm.Driver) (network, error) {
	p, err := endpoint.Open(driver, endpoint.Config{})
	if err != nil {
		return network{}, err
	}
	return network{
		dial:   func(ctx context.Context, addr string) (net.Conn, error) { return rdmanet.Dial(ctx, p, addr) },
		listen: func() (net.Listener, error) { return rdmanet.Listen(p, anyPort) },
		close:  p.Close,
	}, nil
}

func goNet(name, local string) network {
	var d net.Dialer
	return network{
		dial:   func(ctx context.Context, addr string) (net.Conn, error) { return d.DialContext(ctx, name, addr) },
		listen: func() (net.Listener, error) { return net.Listen(name, local) },
		close:  func() error { return nil },
	}
}
