package perf

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cmd/wvsim/internal/harness"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/internal/meter"
)

// patience is how much longer than its Duration a test may take.
const patience = time.Minute

// ErrNoPools means that a test of batched Sends cannot run on the transport.
var ErrNoPools = errors.New("the transport has no receive pools")

// Result is what a test has measured, and the path that it was on at the end.
type Result struct {
	meter.Result
	Path harness.Path
}

// Run runs the test on a provider of its own, against the [Server] at addr.
func Run(ctx context.Context, driver cm.Driver, addr string, t Test) (Result, error) {
	if err := t.check(); err != nil {
		return Result{}, err
	}
	p, err := endpoint.Open(driver, endpoint.Config{})
	if err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, t.Duration+patience, fmt.Errorf("the test is still not done %v after its time", patience))
	defer cancel()
	// Closing the provider ends every wait. The Close below joins this one, and has its error.
	defer context.AfterFunc(ctx, func() { _ = p.Close() })()

	c := &client{Test: t, provider: p}
	result, err := c.run(ctx, addr)
	var path harness.Path
	if c.control != nil {
		path = harness.PathOf(c.control)
	}
	closed := p.Close()
	switch {
	case err == nil:
		return Result{result, path}, closed
	case ctx.Err() != nil:
		return Result{}, context.Cause(ctx)
	}
	return Result{}, err
}

// client is the active side of a test. Closing its provider releases all that it has made.
type client struct {
	Test
	provider    *endpoint.Provider
	control     *endpoint.Endpoint
	offer       offer
	addr        string // where the test's connections go
	connections []*connection
}

func (c *client) run(ctx context.Context, addr string) (meter.Result, error) {
	if c.pooled() && !c.provider.Limits().RecvPools {
		return meter.Result{}, ErrNoPools
	}
	number := rand.Uint64() | 1
	if err := c.ask(ctx, addr, number); err != nil {
		return meter.Result{}, err
	}
	harness.Settle(ctx, c.control)
	if c.Op == Conn {
		dialer := rdmanet.Dialer{PrivateData: sublistenerName(number)}
		return c.conns().Measure(func() (net.Conn, error) { return dialer.Dial(ctx, c.provider, c.addr) })
	}
	if err := c.makeConnections(); err != nil {
		return meter.Result{}, err
	}
	loops, err := c.loops()
	if err != nil {
		return meter.Result{}, err
	}
	for _, conn := range c.connections {
		if err := conn.ep.Connect(c.addr, cm.Params{PrivateData: sublistenerName(number)}).Wait(ctx); err != nil {
			return meter.Result{}, err
		}
	}
	harness.Settle(ctx, c.provider.Endpoints()...) // With several cards, they are on further links.
	return meter.Workload{Loops: loops, Reset: c.reset, Verify: c.verify}.Measure(c.Duration)
}

// ask makes the control connection, and takes the server's offer.
func (c *client) ask(ctx context.Context, addr string, number uint64) error {
	control, err := c.provider.Dial(ctx, addr, cm.Params{PrivateData: encodeRequest(c.Test, number)})
	if rejected, ok := errors.AsType[*cm.RejectError](err); ok {
		return fmt.Errorf("%s declined the test: %q", addr, bytes.TrimRight(rejected.Data, "\x00"))
	}
	if err != nil {
		return err
	}
	c.control = control
	offered, ok := decode[offer](offerMark, control.PrivateData())
	if !ok {
		return fmt.Errorf(`%s is not a "wvsim serve" that knows perf`, addr)
	}
	host, port, err := hostport.Split(control.RemoteAddr().String())
	c.offer, c.addr = offered, net.JoinHostPort(host, strconv.Itoa(int(cmp.Or(offered.Port, port))))
	return err
}

func (c *client) makeConnections() error {
	// Each connection's buffers start on a cache line, as those of a program that cares would.
	stride := (c.Size + 63) &^ 63
	region, err := c.provider.Alloc(2*c.Connections*stride, cm.Local)
	if err != nil {
		return err
	}
	for i := range c.Connections {
		ep, err := c.provider.NewEndpoint()
		if err != nil {
			return err
		}
		c.connections = append(c.connections, &connection{
			op: c.Op, ep: ep,
			out:    part(region.Bytes(), 2*i, stride)[:c.Size],
			in:     part(region.Bytes(), 2*i+1, stride)[:c.Size],
			remote: c.offer.Memory.Slice(uint64(i*c.Size), uint64((i+1)*c.Size)),
		})
	}
	if c.Op == Send && c.Stream {
		return c.expectReceipts()
	}
	return nil
}

func (c *client) expectReceipts() error {
	const each = maxReceipts * meter.ReceiptSize
	region, err := c.provider.Alloc(c.Connections*each, cm.Local)
	if err != nil {
		return err
	}
	for i, conn := range c.connections {
		conn.flow = newFlow(conn.ep, part(region.Bytes(), i, each), c.offer.Credits)
	}
	return nil
}

// loops comes before the Connects, since a pool must.
func (c *client) loops() (loops []meter.Loop, _ error) {
	if c.Batched && c.Stream {
		return []meter.Loop{c.newStream(c.connections...).run}, nil
	}
	if c.pooled() {
		p, err := c.newPinger()
		return []meter.Loop{p.run}, err
	}
	for _, conn := range c.connections {
		if c.Stream {
			loops = append(loops, c.newStream(conn).run)
		} else {
			loops = append(loops, meter.RoundTrips(c.newSlot(conn).roundTrip))
		}
	}
	return loops, nil
}

func (c *client) reset(seed int) {
	for i, conn := range c.connections {
		clear(conn.in)
		if c.Op == Read {
			meter.Fill(conn.out, i) // This is what the server has for the connection.
		} else {
			meter.Fill(conn.out, i+seed)
		}
	}
}

func (c *client) verify() error {
	if c.Op == Send && c.Stream {
		return nil // The last receipt has done it.
	}
	for _, conn := range c.connections {
		if c.Op == Write {
			if err := conn.ep.Read(conn.in, conn.remote).Wait(forever); err != nil {
				return err
			}
		}
		if !bytes.Equal(conn.in, conn.out) {
			return meter.ErrCorrupt
		}
	}
	return nil
}
