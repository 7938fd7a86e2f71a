package link

import (
	"bytes"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/irp"
)

var overTCP = plan{media: []Traits{likeTCP}}

// cutNext plans harm for the k'th frame from now, on a link's first wire or else on a later one.
func (m *model) cutNext(round, k int, h harm) {
	synctest.Wait()
	m.board.locked(func() { m.board.cuts[round] = cut{m.board.frames[round] + k, h} })
}

func (m *model) block(blocked bool) { m.board.locked(func() { m.board.blocked = blocked }) }

// line returns a copy of the first link's.
func (m *model) line() (ln line) {
	synctest.Wait()
	m.board.locked(func() { ln = *m.board.lines[0] })
	return ln
}

// The change stops before there is a new wire, or at one of that wire's frames, and the path never comes back.
func TestFreeAndCloseNeedNoPeerAtAnyStepOfAChange(t *testing.T) {
	for step := range 9 {
		for side := range 2 {
			t.Run(fmt.Sprint("step ", step, " side ", side), func(t *testing.T) {
				inModel(t, overTCP, func(m *model) { m.endDuringChange(step, side) })
			})
		}
	}
}

func (m *model) endDuringChange(step, side int) {
	const messages = 3
	ends, peer := m.pair(unprepared), 1-side
	m.block(true)
	m.cutNext(0, 1, silence)
	var receives []*irp.Request
	for i := range messages {
		receives = append(receives, ends[peer].Recv(make([]byte, smallSize)))
		m.succeed(ends[side].Send(pattern(side, i, smallSize)))
	}
	pending := []*irp.Request{ends[side].Recv(nil), ends[side].Flush()}
	m.line().switches[0].Drop(errReset)
	if step > 0 {
		m.cutNext(1, step, silence)
		m.block(false)
		sleep(shortTick)
		m.block(true)
	}

	began := time.Now()
	ends[side].Free()
	assert.Zero(m, time.Since(began))
	for _, req := range pending {
		assert.NotErrorIs(m, req.Err(), irp.ErrPending)
	}
	closed := m.hosts()[side].Close()
	assert.Less(m, time.Since(began), 6*time.Second)
	ends[peer].Free()
	if missing := irp.WaitAll(m.ctx, receives...); missing != nil {
		assert.ErrorIs(m, closed, cm.ErrUndelivered)
	}
}

func TestCloseSeesAnEndThroughACut(t *testing.T) {
	inModel(t, plan{setting: setting{path: path{delay: time.Millisecond}}, media: []Traits{likeDevice}}, func(m *model) {
		ends := m.pair(unprepared)
		sleep(longTick)
		m.cutNext(0, 1, reset)
		ends[0].Free()
		assert.NoError(m, m.client.Close())
		assert.NoError(m, result(ends[1].NotifyDisconnect()))
	})
}

// Only the server's word lets the client make the request again.
func TestARetiredLinkWaitsToTellItsClientThroughACut(t *testing.T) {
	inModel(t, overTCP, func(m *model) {
		for _, ep := range m.pair(unprepared) {
			ep.Free()
		}
		sleep(longTick)
		m.cutNext(0, 1, silence)
		_, connect := m.call(m.client, m.listener.Addr().String())
		synctest.Wait()
		m.onlyLink(m.server).retire()
		for _, s := range m.line().switches {
			s.Drop(errReset)
		}
		m.acceptAll(m.listener)
		m.await(connect)
	})
}

func TestAClosingServerWaitsForTheWireThatItsClientHasMovedTo(t *testing.T) {
	inModel(t, overTCP, func(m *model) {
		for _, ep := range m.pair(unprepared) {
			ep.Free()
		}
		sleep(longTick)
		m.cutNext(0, 1, silence)
		_, connect := m.call(m.client, m.listener.Addr().String())
		m.board.moving.Store(true)
		for _, s := range m.line().switches {
			s.Drop(ErrLeft)
		}
		require.NoError(m, m.server.Close())
		assert.ErrorIs(m, connect.Wait(m.ctx), cm.ErrRefused)
	})
}

func TestARetiredClientConfirmsOnTheWireThatItsServerHasMovedTo(t *testing.T) {
	inModel(t, overSlowTCP, func(m *model) {
		ends := m.pair(unprepared)
		m.onlyLink(m.server).retire()
		sleep(longTick)
		m.board.moving.Store(true)
		received := ends[0].Recv(nil)
		m.await(ends[1].Send(nil))
		ends[1].Free()
		m.line().switches[1].Drop(ErrLeft)
		m.await(received)
		assert.NoError(m, m.server.Shutdown(m.ctx))
	})
}

var (
	overSlowTCP = plan{setting: setting{path: path{delay: time.Millisecond}}, media: overTCP.media}
	betterPath  = Path{Kind: PathSharedMemory, Name: "better"}
)

// The sender never uses the new wire, as if its process had exited.
func TestAMoveUpTakesWhatIsStillOnTheOldWire(t *testing.T) {
	for sender := range 2 {
		inModel(t, overSlowTCP, func(m *model) {
			ends := m.pair(unprepared)
			received, receiver := ends[1-sender].Recv(nil), m.line().switches[1-sender]
			m.block(true)
			m.await(ends[sender].Send(nil))
			require.ErrorIs(m, received.Err(), irp.ErrPending)
			wire, _ := m.net.medium(likeTCP)()
			receiver.Replace(wire, betterPath)
			assert.NoError(m, received.Err())
			m.block(false)
			m.works(ends[0], ends[1])
		})
	}
}

// moveUp has each side of the first link begin to move, if that is named.
func (m *model) moveUp(sides ...int) {
	var moving sync.WaitGroup
	m.Cleanup(moving.Wait)
	ln := m.line()
	client, server := m.net.medium(likeTCP)()
	for _, side := range sides {
		moving.Go(func() { ln.switches[side].Replace([]Wire{client, server}[side], betterPath) })
	}
	synctest.Wait()
}

// Otherwise an exit straight after Free would look like a crash.
func TestFreeSeesItsEndOffDuringAMoveUp(t *testing.T) {
	for side := range 2 {
		inModel(t, overSlowTCP, func(m *model) {
			ends := m.pair(unprepared)
			m.moveUp(0, 1)
			m.freeSendsTheEnd(ends, side)
		})
	}
}

func TestFreeSeesItsEndOffIfTheClientHasMovedFirst(t *testing.T) {
	inModel(t, overSlowTCP, func(m *model) {
		ends, ln := m.pair(unprepared), m.line()
		m.block(true)
		m.board.moving.Store(true)
		client, server := m.net.medium(likeTCP)()
		ln.switches[0].Replace(client, betterPath)
		ln.switches[1].Replace(server, betterPath)
		m.board.moving.Store(false)
		m.freeSendsTheEnd(ends, 1)
	})
}

func (m *model) freeSendsTheEnd(ends [2]*endpoint.Endpoint, side int) {
	began := time.Now()
	ends[side].Free()
	assert.Less(m, time.Since(began), 5*time.Millisecond)
	l := m.onlyLink(m.hosts()[side])
	l.mu.Lock()
	assert.Zero(m, l.unsaid)
	assert.Equal(m, l.sent, l.left)
	l.mu.Unlock()
	assert.NoError(m, ends[1-side].NotifyDisconnect().Wait(m.ctx))
}

func TestFreeOutlastsAMoveUpThatThePeerDoesNotJoin(t *testing.T) {
	for side := range 2 {
		inModel(t, overSlowTCP, func(m *model) {
			ends := m.pair(unprepared)
			m.block(true)
			m.moveUp(side)
			began := time.Now()
			ends[side].Disconnect()
			assert.Zero(m, time.Since(began), "only Free waits")
			ends[side].Free()
			assert.Equal(m, maxMoveTime, time.Since(began))
			m.block(false)
			assert.NoError(m, ends[1-side].NotifyDisconnect().Wait(m.ctx))
		})
	}
}

func TestALinkWithoutAWireEndsWithTheCause(t *testing.T) {
	inModel(t, overTCP, func(m *model) {
		ends := m.pair(unprepared)
		m.block(true)
		m.cutNext(0, 1, reset)
		began := time.Now()
		m.await(ends[0].Send(pattern(0, 0, smallSize)))
		assert.ErrorIs(m, ends[1].NotifyDisconnect().Wait(m.ctx), errReset)
		assert.ErrorIs(m, ends[0].NotifyDisconnect().Wait(m.ctx), cm.ErrUndelivered)
		assert.InDelta(m, patience, time.Since(began), float64(time.Second))
	})
}

func TestAnOldFailureLeavesTheNextItsWholePatience(t *testing.T) {
	inModel(t, overTCP, func(m *model) {
		ends := m.pair(unprepared)
		m.line().switches[0].Drop(errReset)
		sleep(2 * patience)
		m.cutNext(1, 1, reset)
		m.board.lines[0].move()
		sleep(time.Second)
		m.works(ends[0], ends[1])
		assert.Equal(m, 4, m.line().wires)
	})
}

func TestASilentWireAfterALongOutageIsNoticed(t *testing.T) {
	inModel(t, overTCP, func(m *model) {
		m.pair(unprepared)
		sleep(longTick)
		m.block(true)
		m.line().switches[0].Drop(errReset)
		sleep(patience / 2)
		m.cutNext(1, 1, silence)
		m.block(false)
		sleep(time.Second)
		assert.Equal(m, 3, m.line().wires)
	})
}

// The client has no connection left, and nothing that waits for an answer.
func TestSilenceDoesNotSwallowTheLastAcknowledgement(t *testing.T) {
	inModel(t, overTCP, func(m *model) {
		ends := m.pair(unprepared)
		sleep(longTick)
		m.cutNext(0, 3, silence)
		receive := ends[0].Recv(make([]byte, smallSize))
		m.await(ends[1].Send(pattern(1, 0, smallSize)), receive)
		ends[1].Free()
		sleep(2 * time.Second)
		assert.Equal(m, 2, m.line().wires)
		assert.NoError(m, m.server.Close())
	})
}

func TestALongPathDoesNotFlap(t *testing.T) {
	inModel(t, plan{setting: setting{path: path{delay: 200 * time.Millisecond}}, media: overTCP.media}, func(m *model) {
		ends := m.pair(unprepared)
		m.works(ends[0], ends[1])
		sleep(10 * time.Second)
		before := m.line().wires
		m.net.locked(func() { m.net.path.delay = 300 * time.Millisecond })
		m.board.lines[0].move()
		m.works(ends[0], ends[1])
		sleep(10 * time.Second)
		assert.Equal(m, before+1, m.line().wires)
	})
}

// Neither side acknowledges before it has put its end, for which its log has no room.
func TestTwoFullLogsAreEmptied(t *testing.T) {
	const size = 256
	inModel(t, overSlowTCP, func(m *model) {
		kept, freed := m.pair(unprepared), m.pair(unprepared)
		remotes := [2]cm.Remote{m.region(m.server, size).Remote(), m.region(m.client, size).Remote()}
		sleep(longTick)
		var reqs []*irp.Request
		for side, h := range m.hosts() {
			others := h.transport.budget.NewAccount()
			others.Hold(int(h.transport.budget.Limit()))
			m.Cleanup(func() { others.Hold(-int(others.Used())) })
			for range freeLog / size {
				reqs = append(reqs, kept[side].Write(pattern(side, 0, size), remotes[side]))
			}
			require.ErrorIs(m, result(reqs[len(reqs)-1]), irp.ErrPending)
			freed[side].Free()
		}
		assert.Less(m, m.await(reqs...), muteTime)
	})
}

func TestHeartbeatsDoNotKeepALargeLog(t *testing.T) {
	inModel(t, overTCP, func(m *model) {
		ends := m.pair(unprepared)
		m.await(ends[0].Write(make([]byte, 1<<20), m.region(m.server, 1<<20).Remote()))
		sleep(5 * time.Second)
		l := m.onlyLink(m.client)
		l.mu.Lock()
		defer l.mu.Unlock()
		assert.LessOrEqual(m, len(l.resumer.log.ring), minLog)
	})
}

// Far more is to be sent again than the new wire takes at once, in both directions.
func TestALargeLogGoesThroughANarrowWire(t *testing.T) {
	const size = 1 << 20
	narrow := setting{path: path{delay: time.Millisecond, buffer: 64 << 10}}
	inModel(t, plan{setting: narrow, media: []Traits{likeRing, likeDevice, likeTCP}}, func(m *model) {
		ends := m.pair(unprepared)
		var both sync.WaitGroup
		for side := range 2 {
			both.Go(func() {
				got := make([]byte, size)
				m.wait("transfer", ends[side].Send(numbered(side, size)), ends[side].Recv(got))
				m.expect(bytes.Equal(got, numbered(1-side, size)), "the message")
			})
		}
		for range 6 {
			sleep(3 * time.Millisecond)
			m.board.lines[0].move()
		}
		both.Wait()
		assert.Empty(m, m.faults)
	})
}

// unpolled is a wire that allows no polling.
type unpolled struct {
	Wire
	t *testing.T
}

func (w unpolled) Disarm() { w.t.Error("the wire is polled") }

func TestPollingEndsWithTheWireThatAllowedIt(t *testing.T) {
	inModel(t, overTCP, func(m *model) {
		m.pair(unprepared)
		client, _ := m.net.medium(likeDevice)()
		m.line().switches[0].Replace(unpolled{client, t}, mockPath)
		synctest.Wait()
		l := m.onlyLink(m.client)
		l.mu.Lock()
		defer l.mu.Unlock()
		require.False(m, l.traits.Prompt)
		l.wire.Disarm() // as one does who has begun to spin before the change
	})
}

// rawWire replaces the server's wire by one whose other end the test plays. The client is cut off.
func (m *model) rawWire(traits Traits) *rawPeer {
	m.block(true)
	client, server := m.net.medium(traits)()
	m.line().switches[1].Replace(server, mockPath)
	return &rawPeer{w: m.world, wire: client.(retraited).mockWire}
}

// resumeAt starts a raw wire, on which the test then goes on where the server has stopped.
func (m *model) resumeAt(raw *rawPeer, position uint64) {
	raw.send(rawFrame{kind: kindResume, offset: position})
	raw.sent, raw.taken = raw.receive(1)[0].Offset, position
}

// serverPositions returns how far the server's frames are acknowledged, and how far they go.
func (m *model) serverPositions() (acked, sent uint64) {
	synctest.Wait()
	l := m.onlyLink(m.server)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.acked, l.sent
}

func TestABadPositionToResumeAtEndsTheLink(t *testing.T) {
	for name, position := range map[string]func(acked, sent uint64) uint64{
		"acknowledged":   func(acked, _ uint64) uint64 { return acked - HeaderSize },
		"not yet sent":   func(_, sent uint64) uint64 { return sent + HeaderSize },
		"within a frame": func(_, sent uint64) uint64 { return sent - HeaderSize },
		"odd":            func(_, sent uint64) uint64 { return sent - 1 },
	} {
		t.Run(name, func(t *testing.T) {
			inModel(t, overTCP, func(m *model) {
				ends := m.pair(unprepared)
				sleep(longTick)
				m.cutNext(0, 1, silence)
				m.succeed(ends[1].Send(pattern(1, 0, smallSize)))
				at := position(m.serverPositions())
				m.rawWire(likeTCP).send(rawFrame{kind: kindResume, offset: at})
				assert.ErrorIs(m, result(ends[1].NotifyDisconnect()), cm.ErrProtocol)
			})
		})
	}
}

func TestABadFirstFrameEndsOnlyItsWire(t *testing.T) {
	for _, first := range [][]byte{make([]byte, HeaderSize-1), make([]byte, HeaderSize), new(rawPeer).seal(rawFrame{kind: kindAck})} {
		inModel(t, overTCP, func(m *model) {
			ends := m.pair(unprepared)
			raw := m.rawWire(likeDevice)
			raw.sendBytes(first)
			m.net.locked(func() { assert.True(m, raw.wire.peer.closed) })
			m.block(false)
			m.works(ends[0], ends[1])
		})
	}
}

func TestAFrameThatIsDamagedOnEveryWireEndsTheLink(t *testing.T) {
	inModel(t, overTCP, func(m *model) {
		end := m.pair(unprepared)[1].NotifyDisconnect()
		_, sent := m.serverPositions()
		for range patience/time.Second + 1 {
			require.ErrorIs(m, result(end), irp.ErrPending)
			raw := m.rawWire(likeTCP)
			m.resumeAt(raw, sent)
			raw.sendBytes(make([]byte, HeaderSize))
			sleep(time.Second)
		}
		assert.ErrorIs(m, result(end), cm.ErrProtocol)
	})
}

// FuzzResume has a peer resume twice, at positions of its choice, and send frames of its choice on each wire. Nothing
// may panic, hang or leak, and every request must complete once the peer has gone.
func FuzzResume(f *testing.F) {
	receipt, ack := rawFrame{kind: kindAck, offset: 20000}, rawFrame{kind: kindAck, flags: flagAsk}
	f.Add(uint16(0), fuzzInput(ack), uint16(64), fuzzInput(rawFrame{kind: kindSend, flags: flagLast, number: 1, payload: 3}))
	f.Add(uint16(0), fuzzInput(receipt), uint16(0), fuzzInput(ack))
	f.Add(uint16(64), fuzzInput(rawFrame{kind: kindRetire}, rawFrame{kind: kindResume}), uint16(65), []byte(nil))
	f.Fuzz(func(t *testing.T, firstAt uint16, first []byte, secondAt uint16, second []byte) {
		inModel(t, overTCP, func(m *model) {
			victim := m.pair(unprepared)[1]
			sleep(longTick)
			m.cutNext(0, 1, silence)
			_, sent := m.serverPositions()
			reqs := []*irp.Request{victim.Recv(make([]byte, 8)), victim.Send(make([]byte, 8)), victim.Send(make([]byte, longSize)), victim.Flush()}
			for i, traits := range []Traits{likeDevice, likeTCP} {
				raw := m.rawWire(traits)
				raw.send(rawFrame{kind: kindResume, offset: sent + uint64([]uint16{firstAt, secondAt}[i])})
				if resumed := raw.receive(1); len(resumed) > 0 {
					raw.sent, raw.taken = resumed[0].Offset, sent
				}
				raw.send(fuzzedFrames([][]byte{first, second}[i])...)
				sleep(longTick)
				raw.close()
			}
			sleep(time.Minute)
			for _, req := range reqs {
				require.NotErrorIs(m, req.Err(), irp.ErrPending)
			}
			victim.Free()
			assert.Zero(m, m.server.Stats().BufferedBytes)
		})
	})
}
