package endpoint_test

import (
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/tests/testnet"
)

// valve passes a client's bytes on until its budget is spent, and drops the rest.
type valve struct {
	to     io.Writer
	budget atomic.Int64
	spent  chan struct{}
}

func (v *valve) Write(b []byte) (int, error) {
	left := v.budget.Add(-int64(len(b))) + int64(len(b))
	if left <= 0 {
		return len(b), nil
	}
	_, err := v.to.Write(b[:min(int64(len(b)), left)])
	if left <= int64(len(b)) {
		close(v.spent)
	}
	return len(b), err
}

// stall adds a client of the pool that sends message, of which only that many bytes arrive.
func (p *pooled) stall(message []byte, arriving int64) {
	t := p.t
	relay, err := new(net.ListenConfig).Listen(p.ctx, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer relay.Close()
	active := newEndpoint(t, p.client)
	connect := active.Connect(relay.Addr().String(), noData)
	client, err := relay.Accept()
	require.NoError(t, err)
	server, err := new(net.Dialer).DialContext(p.ctx, "tcp", p.listener.Addr().String())
	require.NoError(t, err)
	v := &valve{to: server, spent: make(chan struct{})}
	v.budget.Store(1 << 40)
	var copying sync.WaitGroup
	copying.Go(func() { _, _ = io.Copy(v, client) })
	copying.Go(func() { _, _ = io.Copy(client, server) })
	t.Cleanup(func() {
		_, _ = client.Close(), server.Close()
		copying.Wait()
	})

	passive := getRequest(t, p.listener)
	require.NoError(t, passive.RecvFrom(p.RecvPool))
	succeed(t, passive.Accept(noData), connect)
	// A long message first, as a link may read otherwise once it has seen one.
	succeed(t, active.Send(message), active.Flush())
	require.NoError(t, p.message(passive, message).Release())
	v.budget.Store(arriving)
	active.Send(message)
	receive(t, v.spent)
}

func TestStalledMessagesLeaveThePoolToOthers(t *testing.T) {
	// The first stops within its only segment, and the other after several.
	for _, size := range []int{20_000, 300_000} {
		for _, driver := range []iwarp.Driver{{}, {NoCRC: true}} {
			t.Run(fmt.Sprint(size, " bytes, NoCRC ", driver.NoCRC), func(t *testing.T) {
				const count = 4
				p := newPooled(t, &testnet.Net{Driver: driver, Host: "127.0.0.1", MayLose: true}, count, size)
				for range 2 * count {
					p.stall(pattern(size, 1), int64(size/2))
				}
				p.hasFree(count / 2)
			})
		}
	}
}
