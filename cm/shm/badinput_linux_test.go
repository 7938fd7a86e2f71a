package shm

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/cm/shm/internal/segment"
	"github.com/wv/wv/endpoint"
)

func socketOf(addr string) string {
	a := netip.MustParseAddrPort(addr)
	return (&address{a.Addr(), a.Port()}).socketName()
}

// mockListener returns an address, and the socket on which its clients arrive.
func mockListener(t *testing.T) (string, *net.UnixListener) {
	b := must(bind(anyPort))
	defer b.close()
	ln := must(listenOn(b.sockets[0]))
	t.Cleanup(func() { _ = ln.Close() })
	return b.addr.String(), ln
}

func TestBadWelcome(t *testing.T) {
	good := welcome{slabs: 1, ip: loopbacks[0]}
	newer := good.marshal()[:prefixSize]
	newer[prefixSize-1]++
	for want, message := range map[string][]byte{
		"the listener has shm version 4, and this side has version 3": newer,
		"not wv's shm transport":      []byte("220 hello, this is some other protocol\r\n"),
		"cut short":                   good.marshal()[:welcomeSize-1],
		"offers 0 slabs":              welcome{}.marshal(),
		"offers 1048577 slabs":        welcome{slabs: maxSlabs + 1}.marshal(),
		"not a sealed memory segment": good.marshal(),
	} {
		addr, ln := mockListener(t)
		baseline, short := held(), must(segment.Create(segmentName, headerSize))
		connect := must(provider(t, Driver{}).NewEndpoint()).Connect(addr, cm.Params{})
		socket := must(ln.AcceptUnix())
		_, _, err := socket.WriteMsgUnix(message, unix.UnixRights(short), nil)
		require.NoError(t, errors.Join(err, unix.Close(short), socket.Close()))
		assert.ErrorIs(t, connect.Wait(forever), cm.ErrProtocol)
		assert.ErrorContains(t, connect.Err(), want)
		returnsTo(t, baseline)
	}
}

func TestCancelGivesUpOnSilentListener(t *testing.T) {
	addr, ln := mockListener(t)
	connect := must(provider(t, Driver{}).NewEndpoint()).Connect(addr, cm.Params{})
	socket := must(ln.Accept())
	defer func() { _ = socket.Close() }()
	connect.Cancel()
	assert.Empty(t, must(io.ReadAll(socket)))
}

// rogue is one side of a link, played by hand against a provider.
type rogue struct {
	socket *net.UnixConn
	header *header
	outbox mailbox
	out    writer // of slab 0
}

const rogueSlabs = 4

// newRogue returns a rogue that has established a connection with the victim, in slab 0.
func newRogue(t *testing.T, as side, victim *endpoint.Provider) (*rogue, *endpoint.Endpoint) {
	r, fd := new(rogue), 0
	attach := func() {
		memory := must(segment.Attach(fd, headerSize, rogueSlabs*slabSize))
		t.Cleanup(func() { assert.NoError(t, errors.Join(memory.Detach(), unix.Close(fd), r.socket.Close())) })
		r.header = headerOf(memory.Header())
		r.outbox = mailbox{&r.header.tops[as].word, slabsOf(memory.Body()), as}
		r.out.lane = &r.outbox.slabs[0][as]
	}
	if as == client {
		ln := must(victim.Listen(anyPort))
		r.socket = must(net.DialUnix("unix", nil, &net.UnixAddr{Name: socketOf(ln.Addr().String())}))
		_, fds, err := receiveWelcome(r.socket)
		require.NoError(t, err)
		fd = fds[0]
		attach()
		r.out.put(kindRequest, make([]byte, requestPrefix), nil)
		r.tell(0, signalOpen)
		ep := must(ln.GetRequest(forever))
		require.NoError(t, ep.Accept(cm.Params{}).Wait(forever))
		return r, ep
	}
	addr, ln := mockListener(t)
	ep := must(victim.NewEndpoint())
	connect := ep.Connect(addr, cm.Params{})
	r.socket, fd = must(ln.AcceptUnix()), must(segment.Create(segmentName, headerSize+rogueSlabs*slabSize))
	attach()
	r.header.emptyMailboxes()
	require.NoError(t, welcome{slabs: rogueSlabs, ip: loopbacks[0]}.send(r.socket, fd))
	eventually(t, "the request", func() bool { return r.outbox.slabs[0][client].signals.Load() != 0 })
	r.out.put(kindAccept, make([]byte, acceptPrefix), nil)
	r.tell(0, signalReady)
	require.NoError(t, connect.Wait(forever))
	return r, ep
}

func (r *rogue) tell(index int, n signals) {
	_, _ = r.outbox.post(index, n)   // it may meet its own damage
	_, _ = r.socket.Write([]byte{0}) // the victim may have hung up
}

// record sends a record with any first word.
func (r *rogue) record(first uint64) {
	*(*uint64)(unsafe.Pointer(&r.out.lane.ring[r.out.written])) = first
	r.out.lane.tail.store(uint32(r.out.written + 64))
}

func TestBadValuesEndTheLink(t *testing.T) {
	random, room := rand.New(rand.NewPCG(1, 2)), make([]byte, 2*maxInFlight)
	theirs := func(r *rogue) *lane { return &r.outbox.slabs[0][r.outbox.from.other()] }
	for name, spoil := range map[string]func(r *rogue){
		"too much in flight": func(r *rogue) {
			shared := r.out.lane
			r.out.lane = new(lane)        // so that the records appear all at once
			for i := range maxLoans + 2 { // one Send, into a receive with room for it all
				payload := room[:chunkSize-descriptorSize]
				putDescriptor(r.header.pools[r.outbox.from][i*chunkSize:], &soft.Segment{Offset: uint64(i * len(payload)), Payload: payload}, false)
				r.out.putPooled(i*chunkSize, chunkSize)
			}
			shared.ring = r.out.lane.ring
			shared.tail.store(uint32(r.out.written))
		},
		"random tail":          func(r *rogue) { r.out.lane.tail.bits.Store(random.Uint64()) },
		"one bit of the tail":  func(r *rogue) { r.out.lane.tail.bits.Store(r.out.lane.tail.bits.Load() ^ 8<<random.IntN(60)) },
		"tail past the ring":   func(r *rogue) { r.out.lane.tail.store(ringSize) },
		"odd tail":             func(r *rogue) { r.out.lane.tail.store(ringSize - 1) },
		"random head":          func(r *rogue) { theirs(r).head.bits.Store(random.Uint64()) },
		"head past the tail":   func(r *rogue) { theirs(r).head.store(ringSize - wordSize) },
		"random length":        func(r *rogue) { r.record(random.Uint64()) },
		"length past the ring": func(r *rogue) { r.record(seal(1<<31 | uint32(kindInline))) },
		"length past the tail": func(r *rogue) { r.record(seal(64<<8 | uint32(kindInline))) },
		"unknown kind":         func(r *rogue) { r.out.commit(99, 0) },
		"second handshake":     func(r *rogue) { r.out.commit(kindAccept, acceptPrefix) },
		"short reference":      func(r *rogue) { r.out.commit(kindPooled, wordSize) },
		"offset past the pool": func(r *rogue) { r.out.putPooled(poolSize-63, 64) },
		"offset wraps":         func(r *rogue) { r.out.putPooled(-32, 64) },
		"more than a chunk":    func(r *rogue) { r.out.putPooled(0, chunkSize+1) },
		"random slab number":   func(r *rogue) { r.outbox.top.bits.Store(random.Uint64()) },
		"zeroed top":           func(r *rogue) { r.outbox.top.bits.Store(0) },
		"zeroed next": func(r *rogue) {
			r.out.lane.next.bits.Store(0)
			r.out.lane.signals.Store(uint64(signalReady) * signalCopies)
			r.outbox.top.store(firstSlab)
		},
		"their top zeroed": func(r *rogue) {
			theirs(r).signals.Store(0)
			r.header.tops[r.outbox.from.other()].bits.Store(0)
		},
		"short descriptor":     func(r *rogue) { r.out.commit(kindInline, descriptorSize-1) },
		"zeroed descriptor":    func(r *rogue) { r.out.putPooled(0, descriptorSize) },
		"unknown segment":      func(r *rogue) { r.out.putSegment(&soft.Segment{Kind: 99}) },
		"payload past its run": func(r *rogue) { r.out.putSegment(&soft.Segment{Payload: room[:1]}) },
		"slab past the end":    func(r *rogue) { r.outbox.top.store(firstSlab + rogueSlabs) },
		"slab without signals": func(r *rogue) { r.outbox.top.store(firstSlab + 1) },
		"slab not in use":      func(r *rogue) { r.tell(1, signalReady) },
		"slab opened twice":    func(r *rogue) { r.tell(0, signalOpen) },
		"slab with no request": func(r *rogue) { r.tell(1, signalOpen|signalDone) },
		"random signals": func(r *rogue) {
			r.outbox.slabs[1][r.outbox.from].signals.Store(random.Uint64())
			r.outbox.top.store(firstSlab + 1)
		},
		"their mailbox": func(r *rogue) {
			theirs(r).signals.Store(0)
			r.header.tops[r.outbox.from.other()].bits.Store(random.Uint64())
		},
		"slabs in a loop": func(r *rogue) {
			r.outbox.slabs[1][r.outbox.from].next.store(firstSlab + 1)
			r.outbox.slabs[1][r.outbox.from].signals.Store(uint64(signalReady) * signalCopies)
			r.outbox.top.store(firstSlab + 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, as := range []side{client, server} {
				r, ep := newRogue(t, as, provider(t, Driver{MaxConnections: rogueSlabs}))
				recv := ep.Recv(room)
				spoil(r)
				r.tell(0, signalReady)
				for range ringSize / descriptorSize { // enough for it to look at the head
					ep.Send(nil)
				}
				ctx, cancel := context.WithTimeout(t.Context(), patience/4)
				assert.ErrorIs(t, recv.Wait(ctx), cm.ErrProtocol, "against side %d", as.other())
				cancel()
			}
		})
	}
}

func TestEveryBitOfADescriptorIsChecked(t *testing.T) {
	run := make([]byte, 2048)
	for _, want := range []soft.Segment{
		{Kind: soft.Send, Last: true, Payload: run[descriptorSize:][:8]},
		{Kind: soft.Write, Key: 7, Offset: 1 << 40, Payload: run[descriptorSize:][:2000]},
		{Kind: soft.ReadRequest, Last: true, Key: 7, Size: 8, SinkKey: soft.SinkKey},
		{Kind: soft.Terminate, Fault: soft.TooLong, SinkKey: soft.SinkKey},
	} {
		var got soft.Segment
		putDescriptor(run, &want, false)
		must(getSegment(&got, run, 0))
		require.Equal(t, want, got)
		for bit := range 8 * descriptorSize {
			run[bit/8] ^= 1 << (bit % 8)
			_, err := getSegment(&got, run, 0)
			require.ErrorIs(t, err, cm.ErrProtocol, "bit %d", bit)
			run[bit/8] ^= 1 << (bit % 8)
		}
	}
}

// scribble writes random bytes over an index, length or slab number.
func (l *link) scribble(random *rand.Rand) (alive bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isShut() {
		return false
	}
	lane := &l.slabs[random.IntN(6)][random.IntN(2)]
	targets := []unsafe.Pointer{
		unsafe.Pointer(&lane.tail), unsafe.Pointer(&lane.head), unsafe.Pointer(&lane.signals), unsafe.Pointer(&lane.next),
		unsafe.Pointer(&lane.ring[random.IntN(ringSize)]), unsafe.Pointer(&lane.ring[random.IntN(ringSize)]),
		unsafe.Pointer(&l.header.tops[random.IntN(2)]), unsafe.Pointer(&l.header.retired),
	}
	target := (*[wordSize]byte)(targets[random.IntN(len(targets))])
	for i := random.IntN(wordSize); i < wordSize; i++ {
		target[i] = byte(random.Uint32())
	}
	return true
}

// Both sides are real and busy, and the server is another process, which must live on.
func TestRandomBytesUnderTraffic(t *testing.T) {
	server := spawn(t, "server", anyPort)
	bystander := dial(t, provider(t, Driver{}), server.said, wantEcho)
	baseline := held()
	for seed := range uint64(scale(30, 3000)) {
		client, random := newSpy(t), rand.New(rand.NewPCG(seed, 0))
		idle := dial(t, client.provider, server.said, "").NotifyDisconnect()
		l := client.link()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		result := make(chan error)
		go func() { result <- storm(ctx, client.provider, server.said) }()
		ep := dial(t, client.provider, server.said, wantEcho)
		for l.scribble(random) && ctx.Err() == nil {
			if exchange(ctx, ep, make([]byte, random.IntN(2000))) != nil {
				_, _ = client.provider.Dial(ctx, server.said, cm.Params{})
			}
		}
		err := idle.Wait(ctx)
		require.True(t, errors.Is(err, cm.ErrProtocol) || errors.Is(err, cm.ErrUnreachable), "seed %d: %v", seed, err)
		require.NoError(t, ctx.Err(), "seed %d", seed)
		cancel()
		require.Error(t, <-result)
		closeLossy(t, client.provider)
		require.Equal(t, baseline, held())
	}
	require.NoError(t, exchange(forever, bystander, noise(1, echoSize)))
}
