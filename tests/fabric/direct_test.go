//go:build rdma && guest

package fabric

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/auto"
	"github.com/wv/wv/cm/mux"
	"github.com/wv/wv/cm/rdmacm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

const bulkSize = 2 << 20

var (
	bulkVerbs  = []cm.OpKind{cm.OpSend, cm.OpWrite, cm.OpRead}
	guestHosts = map[string]string{"rxe0": os.Getenv("RXE_ADDR"), "siw0": os.Getenv("SIW_ADDR")}
)

// bulk is a connection for large transfers from own to target, or the other way for a Read.
type bulk struct {
	testing.TB
	client          *endpoint.Provider
	listener        *endpoint.Listener
	active, passive *endpoint.Endpoint
	own             []byte
	target          *endpoint.Region
}

// newBulk leaves the client's memory out of any region if it is to be copied.
func newBulk(t testing.TB, client, server cm.Driver, host string, copied bool) *bulk {
	n := &testnet.Net{Driver: server, Host: host, MayLose: true}
	p, b := n.Provider(t, endpoint.Config{}), &bulk{TB: t, own: make([]byte, bulkSize)}
	b.client, b.listener = (&testnet.Net{Driver: client, MayLose: true}).Provider(t, endpoint.Config{}), n.Listen(t, p)
	b.active, b.passive = testnet.Connect(t, b.client, b.listener)
	var err error
	b.target, err = p.Alloc(bulkSize, cm.RemoteRead|cm.RemoteWrite)
	require.NoError(t, err)
	if !copied {
		_, err = b.client.Register(b.own, cm.Local)
		require.NoError(t, err)
	}
	return b
}

func (b *bulk) post(verb cm.OpKind) []*irp.Request {
	switch verb {
	case cm.OpSend:
		return []*irp.Request{b.passive.Recv(b.target.Bytes()), b.active.Send(b.own)}
	case cm.OpWrite:
		return []*irp.Request{b.active.Write(b.own, b.target.Remote())}
	}
	return []*irp.Request{b.active.Read(b.own, b.target.Remote())}
}

// move makes n transfers, so many at a time, and returns when the peer has them all.
func (b *bulk) move(verb cm.OpKind, n, depth int) {
	ctx := testnet.Context(b)
	for range n / depth {
		var reqs []*irp.Request
		for range depth {
			reqs = append(reqs, b.post(verb)...)
		}
		require.NoError(b, irp.WaitAll(ctx, reqs...))
	}
	require.NoError(b, b.active.Flush().Wait(ctx))
}

// prepare fills the source of the next transfer, and clears its sink.
func (b *bulk) prepare(verb cm.OpKind) (source, sink []byte) {
	source, sink = b.own, b.target.Bytes()
	if verb == cm.OpRead {
		source, sink = sink, source
	}
	copy(source, random(bulkSize))
	clear(sink)
	return source, sink
}

func (b *bulk) check(verb cm.OpKind) {
	source, sink := b.prepare(verb)
	b.move(verb, 1, 1)
	assert.True(b, bytes.Equal(source, sink), "%v", verb)
}

// census counts the bytes that the devices have put in Sends, and in Writes and the responses to Reads.
type census struct {
	mu           sync.Mutex
	sent, placed int
	streams      map[uint32]*tcpStream // by both ports
}

// tcpStream is one direction of a connection of siw's.
type tcpStream struct {
	next  uint32            // the sequence number
	bytes []byte            // that are not parsed yet
	early map[uint32][]byte // segments by their sequence numbers
}

// newCensus passes the IPv4 packets that arrive on the interfaces to parse, without their headers.
func newCensus(t *testing.T, parse func(c *census, protocol byte, payload []byte), interfaces ...string) *census {
	const ethernetHeader = 14
	c := &census{streams: map[uint32]*tcpStream{}}
	var reading sync.WaitGroup
	t.Cleanup(reading.Wait)
	for _, name := range interfaces {
		socket := packetSocket(t, name)
		t.Cleanup(func() { _ = socket.Close() })
		reading.Go(func() {
			b := make([]byte, 128<<10)
			for n, err := socket.Read(b); err == nil; n, err = socket.Read(b) {
				if ip := b[ethernetHeader:n]; binary.BigEndian.Uint16(b[12:]) == syscall.ETH_P_IP {
					c.mu.Lock()
					parse(c, ip[9], ip[4*(ip[0]&0xf):])
					c.mu.Unlock()
				}
			}
		})
	}
	return c
}

// parseRoCE goes by the opcode in the base transport header, and counts the headers too.
func (c *census) parseRoCE(protocol byte, udp []byte) {
	const rocePort, udpHeader = 4791, 8
	const lastSend, lastWrite, firstResponse, lastResponse = 0x05, 0x0b, 0x0d, 0x10
	if protocol != syscall.IPPROTO_UDP || binary.BigEndian.Uint16(udp[2:]) != rocePort {
		return
	}
	switch opcode := udp[udpHeader]; {
	case opcode <= lastSend:
		c.sent += len(udp)
	case opcode <= lastWrite, opcode >= firstResponse && opcode <= lastResponse:
		c.placed += len(udp)
	}
}

// parseIWARP follows the streams that begin with MPA's handshake, and goes by each DDP segment's tagged flag.
func (c *census) parseIWARP(protocol byte, tcp []byte) {
	const mpaHeader, tagged = 20, 0x80
	if protocol != syscall.IPPROTO_TCP {
		return
	}
	ports, sequence, data := binary.BigEndian.Uint32(tcp), binary.BigEndian.Uint32(tcp[4:]), tcp[4*(tcp[12]>>4):]
	s := c.streams[ports]
	if s == nil {
		if bytes.HasPrefix(data, []byte("MPA ID Re")) {
			c.streams[ports] = &tcpStream{next: sequence + mpaHeader + uint32(binary.BigEndian.Uint16(data[mpaHeader-2:]))}
		}
		return
	}
	s.add(sequence, data)
	for len(s.bytes) > 2 {
		n := int(binary.BigEndian.Uint16(s.bytes))
		framed := (2+n+3)&^3 + 4 // with the length, the padding and the CRC
		if len(s.bytes) < framed {
			return
		}
		if s.bytes[2]&tagged != 0 {
			c.placed += n
		} else {
			c.sent += n
		}
		s.bytes = s.bytes[framed:]
	}
}

// add takes a segment, which may be repeated or early.
func (s *tcpStream) add(sequence uint32, data []byte) {
	if s.early == nil {
		s.early = map[uint32][]byte{}
	}
	if len(data) > len(s.early[sequence]) {
		s.early[sequence] = bytes.Clone(data)
	}
	for more := true; more; {
		more = false
		for at, data := range s.early {
			if known := int(int32(s.next - at)); known >= 0 {
				fresh := data[min(known, len(data)):]
				s.bytes, s.next, more = append(s.bytes, fresh...), s.next+uint32(len(fresh)), true
				delete(s.early, at)
			}
		}
	}
}

// share waits until so many more bytes have been seen, and returns the part of them that was in no Send.
func (c *census) share(t *testing.T, n int) (direct float64) {
	eventually(t, "the capture", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.sent+c.placed < n {
			return false
		}
		direct, c.sent, c.placed = float64(c.placed)/float64(c.sent+c.placed), 0, 0
		return true
	})
	return direct
}

func TestDirectTransfersOnTheWire(t *testing.T) {
	for name, start := range map[string]func(*testing.T) (*census, *bulk){
		"mux on rxe": func(t *testing.T) (*census, *bulk) {
			c := newCable(t, 9000, 9000)
			return newCensus(t, (*census).parseRoCE, c.a.Device, c.b.Device), newBulk(t, mux.Driver{Over: c.a}, mux.Driver{Over: c.b}, c.b.ip, false)
		},
		"auto on siw": func(t *testing.T) (*census, *bulk) {
			d := auto.Driver{Paths: auto.RDMA}
			return newCensus(t, (*census).parseIWARP, "lo"), newBulk(t, d, d, guestHosts["siw0"], false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			seen, b := start(t)
			for _, verb := range bulkVerbs {
				changes := b.client.Stats().Links.WireChanges
				b.check(verb)
				share := seen.share(t, bulkSize)
				t.Logf("%v: %.3f%% direct", verb, 100*share)
				if b.client.Stats().Links.WireChanges == changes { // A machine that stalls may cost auto its wire.
					assert.Greater(t, share, 0.99, "%v", verb)
				}
			}
			b.own = make([]byte, bulkSize)
			b.check(cm.OpWrite)
			assert.Less(t, seen.share(t, bulkSize), 0.1, "memory that is in no region")
		})
	}
}

func TestDirectTransfersEndWithFree(t *testing.T) {
	for device, host := range guestHosts {
		t.Run(device, func(t *testing.T) {
			d := auto.Driver{Paths: auto.RDMA}
			b := newBulk(t, d, d, host, false)
			active, passive := testnet.Connect(t, b.client, b.listener)
			for i := range 6 {
				verb, ep, memory := bulkVerbs[i%3], b.active, b.own
				if i%2 == 0 {
					ep, memory = b.passive, b.target.Bytes()
				}
				clear(b.own)
				clear(b.target.Bytes())
				b.post(verb)
				time.Sleep(time.Duration(5+3*i) * time.Millisecond)
				began := time.Now()
				ep.Free()
				took := time.Since(began)
				ones := bytes.Repeat([]byte{1}, bulkSize)
				copy(memory, ones)
				require.NoError(t, irp.WaitAll(testnet.Context(t), active.Send(nil), passive.Recv(nil)))
				b.active.Free()
				b.passive.Free()
				t.Logf("%v: Free took %v", verb, took)
				assert.True(t, bytes.Equal(ones, memory), "%v: it was written late", verb)
				assert.Equal(t, bulkSize, bytes.Count(b.own, []byte{1})+bytes.Count(b.target.Bytes(), []byte{1}), "%v: it was read late", verb)
				b.active, b.passive = testnet.Connect(t, b.client, b.listener)
			}
			t.Logf("%d changes of wire", b.client.Stats().Links.WireChanges)
		})
	}
}

func TestDirectTransfersOutliveTheirWire(t *testing.T) {
	for device, host := range guestHosts {
		t.Run(device, func(t *testing.T) {
			var cutter auto.Cutter
			b := newBulk(t, auto.Driver{Paths: auto.RDMA, Cutter: &cutter}, auto.Driver{Paths: auto.RDMA}, host, false)
			for _, verb := range bulkVerbs {
				var cutting sync.WaitGroup
				source, sink := b.prepare(verb)
				cutting.Go(func() {
					time.Sleep(5 * time.Millisecond)
					cutter.Cut()
				})
				b.move(verb, 1, 1)
				cutting.Wait()
				assert.True(t, bytes.Equal(source, sink), "%v", verb)
				b.check(verb)
			}
		})
	}
}

func TestDirectTransfersNeedNoPeerToEnd(t *testing.T) {
	t.Parallel()
	c := newCable(t, 9000, 9000)
	b := newBulk(t, mux.Driver{Over: c.a}, mux.Driver{Over: c.b}, c.b.ip, false)
	b.check(cm.OpWrite)
	c.impair(0, func(f frame) bool { return f.fromA && len(c.seen) > 100 }) // in the middle of the response
	write := b.post(cm.OpWrite)[0]
	eventually(t, "the cut", func() bool { return len(c.frames("request")) > 100 })
	for _, ep := range []*endpoint.Endpoint{b.passive, b.active} {
		elapsed := stopwatch(t)
		ep.Free()
		t.Logf("Free took %v", elapsed())
		assert.Less(t, elapsed(), 5*time.Second)
	}
	assert.Error(t, write.Err())
}

func userTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano())
}

// BenchmarkDirect takes turns between direct transfers on auto, copied ones, and a connection of one's own, with one transfer
// pending and with four. Both ends are in this process, whose time outside the kernel it reports for each transfer.
func BenchmarkDirect(b *testing.B) {
	for _, device := range []string{"rxe0", "siw0"} {
		for _, verb := range bulkVerbs {
			for _, depth := range []int{1, turn} {
				b.Run(fmt.Sprint(device, "/", verb, "/", depth), func(b *testing.B) { compareWays(b, device, verb, depth) })
			}
		}
	}
}

// turn is how many transfers each way makes before the next.
const turn = 4

func compareWays(b *testing.B, device string, verb cm.OpKind, depth int) {
	link, own, host := auto.Driver{Paths: auto.RDMA}, rdmacm.Driver{Device: device}, guestHosts[device]
	ways := []*struct {
		*bulk
		name  string
		rates []float64
		user  time.Duration
	}{
		{name: "direct", bulk: newBulk(b, link, link, host, false)},
		{name: "copied", bulk: newBulk(b, link, link, host, true)},
		{name: "own", bulk: newBulk(b, own, own, host, false)},
	}
	for _, w := range ways {
		w.move(verb, 1, 1)
	}
	var ratios []float64
	for i := 0; b.Loop(); i++ {
		for _, w := range ways {
			began, before := time.Now(), userTime(b)
			w.move(verb, turn, depth)
			w.rates = append(w.rates, turn*bulkSize/1e6/time.Since(began).Seconds())
			w.user += userTime(b) - before
		}
		ratios = append(ratios, ways[0].rates[i]/ways[2].rates[i])
	}
	for _, w := range ways {
		b.ReportMetric(median(w.rates), w.name+"-MB/s")
		b.ReportMetric(1000*w.user.Seconds()/float64(b.N*turn), w.name+"-user-ms")
	}
	b.ReportMetric(median(ratios), "direct/own")
	b.ReportMetric(0, "ns/op")
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
