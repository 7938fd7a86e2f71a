package link

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet"
	"github.com/wv/wv/irp"
)

// plan is how a model is made.
type plan struct {
	setting
	media []Traits // of mock wires, or the zero value for one of other
	other func(*testing.T) Medium
	cuts  [2]cut
}

// model is a world whose links can change their wires. It collects what is wrong, so that a test can expect some.
type model struct {
	*world
	board *switchboard

	mu     sync.Mutex
	faults []string
}

// boardHost opens a host on a switchboard.
type boardHost struct {
	*host
	board *switchboard
}

func (h boardHost) Open(options cm.Options) (cm.Transport, error) {
	t, err := h.host.Open(options)
	h.transport.Carrier = h.board
	return t, err
}

func inModel(t *testing.T, p plan, test func(*model)) {
	synctest.Test(t, func(t *testing.T) {
		p.buffer = cmp.Or(p.buffer, 64<<20)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		n := &network{path: p.path, doors: map[netip.AddrPort]Door{}}
		m := &model{world: &world{T: t, ctx: ctx, net: n}, board: &switchboard{network: n, cuts: p.cuts}}
		for _, traits := range p.media {
			if traits.MaxPayload == 0 {
				m.board.media = append(m.board.media, p.other(t))
			} else {
				m.board.media = append(m.board.media, n.medium(traits))
			}
		}
		m.server, m.client = m.open(p.server), m.open(p.client)
		m.listener = m.listen(m.server, serverAddr)
		test(m)
	})
}

func (m *model) open(config endpoint.Config) *host {
	h := &host{net: m.net}
	config.Workers = 1
	var err error
	h.Provider, err = endpoint.Open(boardHost{h, m.board}, config)
	require.NoError(m, err)
	m.Cleanup(func() {
		_ = h.Close() // A test that cares has called it already.
		assert.Zero(m, h.Stats().Alive)
		assert.Zero(m, h.transport.budget.Promised())
	})
	return h
}

func (m *model) expect(ok bool, format string, args ...any) {
	if !ok {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.faults = append(m.faults, fmt.Sprintf(format, args...))
	}
}

func (m *model) noError(what string, err error) { m.expect(err == nil, "%s: %v", what, err) }

func (m *model) wait(what string, reqs ...*irp.Request) {
	for i, req := range reqs {
		err := req.Wait(m.ctx)
		m.expect(err == nil, "%s %d: %v", what, i, err)
	}
}

// together calls f for both sides at once.
func together(f func(side int)) {
	var both sync.WaitGroup
	both.Go(func() { f(0) })
	both.Go(func() { f(1) })
	both.Wait()
}

func (m *model) hosts() [2]*host { return [2]*host{m.client, m.server} }

var noise = func() []byte {
	b := make([]byte, 1<<17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// pattern differs for each side and number.
func pattern(side, number, size int) []byte { return noise[1000*side+10*number:][:size:size] }

// longSize takes several frames on any wire.
const longSize = 66 << 10

// everyVerb is the run that is cut. It ends with the Close of both providers, and returns what was wrong.
func (m *model) everyVerb() []string {
	m.rejection()
	m.transfers()
	m.pools()
	m.stream()
	m.lastWords()
	for side, h := range m.hosts() {
		s := h.Stats()
		m.expect(s.Undelivered+s.Unreceived+s.BufferedBytes == 0, "side %d has lost or kept something: %+v", side, s)
		m.expect(h.transport.Links().Broken == 0, "side %d counts a broken link", side)
	}
	return m.faults
}

// pair sets up a connection, whose ends first go to prepare.
func (m *model) pair(prepare func(side int, ep *endpoint.Endpoint)) (ends [2]*endpoint.Endpoint) {
	var err error
	ends[0], err = m.client.NewEndpoint()
	require.NoError(m, err)
	prepare(0, ends[0])
	connect := ends[0].Connect(serverAddr, cm.Params{PrivateData: []byte("request")})
	ends[1], err = m.listener.GetRequest(m.ctx)
	require.NoError(m, err)
	prepare(1, ends[1])
	m.wait("handshake", ends[1].Accept(cm.Params{PrivateData: []byte("answer")}), connect)
	m.expect(string(ends[0].PrivateData())+string(ends[1].PrivateData()) == "answerrequest", "private data")
	return ends
}

func unprepared(int, *endpoint.Endpoint) {}

func (m *model) rejection() {
	active, connect := m.call(m.client, serverAddr)
	defer active.Free()
	passive, err := m.listener.GetRequest(m.ctx)
	require.NoError(m, err)
	defer passive.Free()
	m.noError("Reject", passive.Reject([]byte("no")))
	rejected, ok := errors.AsType[*cm.RejectError](connect.Wait(m.ctx))
	m.expect(ok && string(rejected.Data) == "no", "rejected Connect: %v", connect.Err())
}

// The parts of the region that a side opens to its peer.
const (
	counterAt, swappedAt, grantedAt, announcedAt, longAt = 0, 8, 16, 32, 48
	smallSize                                            = 16
)

// transfers has both sides make each kind at once, and ends with a Disconnect.
func (m *model) transfers() {
	ends := m.pair(unprepared)
	var regions [2]*endpoint.Region
	var grants [2]*endpoint.Grant
	for side, h := range m.hosts() {
		var err error
		regions[side], err = h.Register(make([]byte, longAt+longSize), cm.RemoteRead|cm.RemoteWrite|cm.RemoteAtomic)
		require.NoError(m, err)
		grants[side], err = regions[side].Grant(ends[side], grantedAt, announcedAt, cm.RemoteWrite)
		require.NoError(m, err)
	}
	together(func(side int) {
		var receiving sync.WaitGroup
		defer receiving.Wait()
		receiving.Go(func() { m.receiveEach(ends[side], 1-side, regions[side].Bytes(), grants[side].Remote().Key) })
		m.postEach(ends[side], side, regions[1-side].Remote(), grants[1-side].Remote())
	})
	spare := ends[1].Recv(make([]byte, longSize))
	m.wait("Disconnect", ends[0].Disconnect(), ends[1].NotifyDisconnect(), ends[0].NotifyDisconnect())
	m.expect(spare.Wait(m.ctx) != nil, "a message too many")
	for side, ep := range ends {
		ep.Free()
		got, from := regions[side].Bytes(), 1-side
		counter := binary.NativeEndian.Uint64(got[counterAt:])
		m.expect(counter == 111, "the counter is %d", counter)
		m.expect(binary.NativeEndian.Uint64(got[swappedAt:]) == 7, "the swapped word")
		m.expect(bytes.Equal(got[grantedAt:announcedAt], pattern(from, 6, smallSize)), "the granted bytes")
		m.expect(bytes.Equal(got[announcedAt:longAt], pattern(side, 9, smallSize)), "a late Write")
		m.expect(bytes.Equal(got[longAt:], overwritten(from)), "the written bytes")
	}
}

// overwritten is what a long Write and then a short one leave.
func overwritten(side int) []byte {
	return slices.Concat(pattern(side, 2, longSize-smallSize), pattern(side, 3, smallSize))
}

func (m *model) postEach(ep *endpoint.Endpoint, side int, region, grant cm.Remote) {
	part := func(at, size uint64) cm.Remote { return region.Slice(at, at+size) }
	var old [6]uint64
	read, readInBatch := make([]byte, longSize), make([]byte, smallSize)
	b := ep.NewBatch()
	b.FetchAdd(part(counterAt, 8), 1, &old[0])
	b.Send(pattern(side, 4, 3), pattern(side, 5, 40))
	b.FetchAdd(part(counterAt, 8), 10, &old[1])
	b.CompareSwap(part(swappedAt, 8), 0, 5, &old[2])
	b.CompareSwap(part(swappedAt, 8), 0, 6, &old[3])
	b.Write(pattern(side, 6, smallSize), grant)
	b.Read(readInBatch, part(grantedAt, smallSize))
	b.SendInvalidate(grant.Key, pattern(side, 7, 5))
	b.WriteImm(pattern(side, 8, smallSize), part(announcedAt, smallSize), 42)
	m.wait("transfer",
		ep.Send(pattern(side, 0, 1)), ep.Send(pattern(side, 1, longSize)),
		ep.Write(pattern(side, 2, longSize), part(longAt, longSize)),
		ep.Write(pattern(side, 3, smallSize), part(longAt+longSize-smallSize, smallSize)),
		ep.Read(read, part(longAt, longSize)), b.Post(), ep.Flush())
	b.CompareSwap(part(swappedAt, 8), 5, 7, &old[4])
	b.FetchAdd(part(counterAt, 8), 100, &old[5])
	m.wait("second batch", b.Post())
	m.expect(old == [...]uint64{0, 1, 0, 5, 5, 11}, "the atomics have found %v", old)
	m.expect(bytes.Equal(read, overwritten(side)) && bytes.Equal(readInBatch, pattern(side, 6, smallSize)), "the bytes that were read")
}

// receiveEach in the end uses the bytes again whose Write has been announced.
func (m *model) receiveEach(ep *endpoint.Endpoint, from int, region []byte, key uint32) {
	for i, want := range []struct {
		bytes []byte
		info  cm.MessageInfo
	}{
		{bytes: pattern(from, 0, 1)},
		{bytes: pattern(from, 1, longSize)},
		{bytes: slices.Concat(pattern(from, 4, 3), pattern(from, 5, 40))},
		{pattern(from, 7, 5), cm.MessageInfo{Invalidated: true, Key: key}},
		{binary.BigEndian.AppendUint64(nil, 42), cm.MessageInfo{Immediate: true}},
	} {
		var info cm.MessageInfo
		got := make([]byte, len(want.bytes))
		m.wait("receive", ep.RecvInfo(got, &info))
		m.expect(bytes.Equal(got, want.bytes) && info == want.info, "message %d", i)
	}
	m.expect(bytes.Equal(region[announcedAt:longAt], pattern(from, 8, smallSize)), "the announced bytes")
	copy(region[announcedAt:longAt], pattern(1-from, 9, smallSize))
}

// pools has more messages than buffers, and ends with the server's Free.
func (m *model) pools() {
	const messages = 3
	var pools [2]*endpoint.RecvPool
	ends := m.pair(func(side int, ep *endpoint.Endpoint) {
		var err error
		pools[side], err = m.hosts()[side].NewRecvPool(2, smallSize)
		require.NoError(m, err)
		require.NoError(m, ep.RecvFrom(pools[side]))
	})
	together(func(side int) {
		for i := range messages {
			m.wait("Send to a pool", ends[side].Send(pattern(side, i, smallSize)))
		}
		for i := range messages {
			got, err := pools[side].Next(m.ctx)
			m.expect(err == nil && bytes.Equal(got.Bytes, pattern(1-side, i, smallSize)), "pooled message %d: %v", i, err)
			_ = got.Release()
		}
	})
	ends[1].Free()
	got, err := pools[0].Next(m.ctx)
	m.expect(err == nil && got.Ended && got.Err == nil, "the end in a pool: %v, %v", err, got.Err)
	ends[0].Free()
}

// stream has a link of its own.
func (m *model) stream() {
	ln, err := rdmanet.Listen(m.server.Provider, otherAddr)
	require.NoError(m, err)
	m.Cleanup(func() { _ = ln.Close() })
	var ends [2]net.Conn
	ends[0], err = rdmanet.Dial(m.ctx, m.client.Provider, otherAddr)
	require.NoError(m, err)
	ends[1], err = ln.Accept()
	require.NoError(m, err)
	together(func(side int) {
		c := ends[side]
		m.noError("SetDeadline", c.SetDeadline(time.Now().Add(time.Minute)))
		_, err := c.Write(pattern(side, 0, 3000))
		m.noError("a stream's Write", err)
		m.noError("CloseWrite", c.(*rdmanet.Conn).CloseWrite())
		got, err := io.ReadAll(c)
		m.expect(err == nil && bytes.Equal(got, pattern(1-side, 0, 3000)), "a stream's bytes: %v", err)
		m.noError("a stream's Close", c.Close())
	})
}

// lastWords has the client go away as soon as it may.
func (m *model) lastWords() {
	ends := m.pair(unprepared)
	m.wait("last Send", ends[0].Send(pattern(0, 0, smallSize)))
	got := make([]byte, smallSize)
	receive, end := ends[1].Recv(got), ends[1].NotifyDisconnect()
	ends[0].Free()
	m.noError("the client's Close", m.client.Close())
	m.wait("last words", receive, end)
	m.expect(bytes.Equal(got, pattern(0, 0, smallSize)), "the last message")
	m.noError("the server's Close", m.server.Close())
}

// resumeFrames is how many frames of a resume may be cut: each side's first, and some that are sent again. It has no
// factor in common with the number of harms or delays, so that all pairs come up.
const resumeFrames = 7

// cutEverywhere makes a run for each frame, which is cut there and again during the resume. The kinds of harm and
// the place of the second cut take turns. With -long, each frame gets each kind, and each place.
func cutEverywhere(t *testing.T, p plan) {
	runs, cuts, variants := 0, 0, 1
	if *Long {
		variants = int(harms) * resumeFrames
	}
	frame := 1
	for reached := true; reached && !t.Failed(); frame++ {
		reached = false
		for v := frame; v < frame+variants; v++ {
			p.cuts = [2]cut{{frame, harm(v) % harms}, {1 + v%resumeFrames, harm(v/int(harms)) % harms}}
			p.delay = time.Duration(v%3) * time.Millisecond
			inModel(t, p, func(m *model) {
				assert.Empty(m, m.everyVerb(), "cuts %v, delay %v", p.cuts, p.delay)
				runs, cuts, reached = runs+1, cuts+m.board.made, reached || m.board.made > 0
			})
		}
	}
	assert.Greater(t, frame, 60, "the run has too few frames")
	t.Logf("%d cuts in %d runs, of up to %d frames", cuts, runs, frame-2)
}

// CutEverywhere is for a medium whose package imports this one.
func CutEverywhere(t *testing.T, medium func(*testing.T) Medium) {
	t.Run("alone", func(t *testing.T) { cutEverywhere(t, plan{media: []Traits{{}}, other: medium}) })
	if *Long {
		t.Run("between mock wires", func(t *testing.T) { cutEverywhere(t, plan{media: []Traits{likeTCP, {}, likeRing}, other: medium}) })
	}
}

func TestEveryVerbIsExactWhereverMockWiresAreCut(t *testing.T) {
	t.Run("from a stream", func(t *testing.T) { cutEverywhere(t, plan{media: []Traits{likeTCP, likeRing, likeTCP, likeDevice}}) })
	if *Long {
		t.Run("from a ring", func(t *testing.T) { cutEverywhere(t, plan{media: []Traits{likeRing, likeDevice, likeTCP}}) })
	}
}

func TestTheModelCatchesARepeatedAtomic(t *testing.T) {
	inModel(t, plan{media: []Traits{likeTCP}}, func(m *model) {
		m.board.repeatsAtomic = true
		m.transfers()
		assert.Condition(m, func() bool {
			// The second answer ends the connection, so the last addition may be missing.
			return slices.ContainsFunc(m.faults, func(f string) bool { return f == "the counter is 12" || f == "the counter is 112" })
		}, "%q", m.faults)
	})
}
