package soft

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/wv/wv/cm"
)

const slotSize = 8

// sharedPool is a pool whose members are given their segments by hand.
type sharedPool struct {
	cm.RecvPool
	t       require.TestingT
	buffers []byte
}

// client is a queue pair of a sharedPool, and the peer that sends to it.
type client struct {
	pool   *sharedPool
	qp     QP
	offset int
	slots  []int // that it holds, oldest first
	got    []string
	end    *cm.Event
}

func newSharedPool(t require.TestingT, count int) *sharedPool {
	p := &sharedPool{t: t, buffers: make([]byte, count*slotSize)}
	var err error
	p.RecvPool, err = Pools{}.NewRecvPool(p.buffers, slotSize, nil)
	require.NoError(t, err)
	return p
}

func (p *sharedPool) join() *client {
	c := &client{pool: p}
	c.qp.Config = Config{Sink: c, Early: true}
	require.NoError(p.t, Attach(c, p.RecvPool, c))
	c.qp.Start(1, 1)
	return c
}

func (c *client) WithQP(f func(*QP)) { f(&c.qp) }
func (c *client) Event(e cm.Event)   { c.end = &e }

func (c *client) Received(slot int, message []byte, _ cm.MessageInfo) {
	c.slots, c.got = append(c.slots, slot), append(c.got, string(message))
}

func (c *client) segment(payload string, last bool) (taken bool) {
	taken = c.qp.Deliver(&Segment{Kind: Send, Offset: uint64(c.offset), Payload: []byte(payload), Last: last})
	if taken {
		c.offset += len(payload)
	}
	if last {
		c.offset = 0
	}
	return taken
}

func (c *client) send(messages ...string) {
	for _, message := range messages {
		require.True(c.pool.t, c.segment(message, true))
	}
}

func (c *client) release() {
	slot := c.slots[0]
	c.slots = c.slots[1:]
	c.pool.Post(slot)
}

func TestUnfinishedMessagesStarveNobody(t *testing.T) {
	for count := 1; count <= 8; count++ {
		p := newSharedPool(t, count)
		var stalled []*client
		for range 2 * count {
			c := p.join()
			c.segment("be", false)
			stalled = append(stalled, c)
		}
		honest := p.join()
		honest.segment("who", false)
		honest.segment("le", true)
		require.Equal(t, []string{"whole"}, honest.got, "in a pool of %d", count)
		honest.release()
		for _, c := range stalled {
			c.segment("gun", true)
			require.Equal(t, []string{"begun"}, c.got)
			c.release()
		}
	}
}

func TestOneWhoHoldsNothingIsServedFirst(t *testing.T) {
	p := newSharedPool(t, 3)
	greedy, other, third, late := p.join(), p.join(), p.join(), p.join()
	greedy.send("1", "2", "3", "4")
	other.send("a")
	third.send("b")
	late.send("x")
	require.Equal(t, []string{"1", "2"}, greedy.got)
	require.Empty(t, late.got)
	greedy.release()
	assert.Equal(t, []string{"x"}, late.got)
	assert.Len(t, greedy.got, 2)
}

func TestItTakesAsManyStalledMembersAsBuffersToKeepOneOut(t *testing.T) {
	const count = 64
	p := newSharedPool(t, count)
	var stalled []*client
	for i := range count {
		c := p.join()
		c.send(slices.Repeat([]string{"flood"}, count)...)
		require.NotEmpty(t, c.got, "beside %d stalled ones", i)
		stalled = append(stalled, c)
	}
	late := p.join()
	late.send("late")
	require.Empty(t, late.got)
	stalled[count-1].qp.Disconnect(nil)
	stalled[count-1].release()
	assert.Equal(t, []string{"late"}, late.got)
}

func TestMessagesOfEndedMembersStayInTheBudgetUntilTheyAreReleased(t *testing.T) {
	p, budget := newSharedPool(t, 1), cm.NewBudget(1<<20)
	p.join().send("holder")
	c := p.join()
	c.qp.Account = budget.NewAccount()
	c.send("one", "two")
	c.qp.End(nil)
	require.Equal(t, []string{"one", "two"}, c.got)
	assert.EqualValues(t, 2*(3+spareCost), budget.Held())
	c.release()
	c.release()
	assert.Zero(t, budget.Held())
}

func TestLongUnfinishedMessageWaitsForASlot(t *testing.T) {
	const size = 4 * maxEarlyBytes
	inner, err := Pools{}.NewRecvPool(make([]byte, size), size, nil)
	require.NoError(t, err)
	p, piece := &sharedPool{RecvPool: inner, t: t}, strings.Repeat("x", maxEarlyBytes)
	holder, c := p.join(), p.join()
	holder.send("holder")
	require.True(t, c.segment(piece, false))
	require.False(t, c.segment(piece, false), "no more is held outside the pool")
	holder.release()
	require.True(t, c.segment(piece, false))
	c.send("end")
	assert.True(t, slices.Equal([]string{piece + piece + "end"}, c.got))
}

// The time of a release should not grow with the number of members that wait.
func BenchmarkRelease(b *testing.B) {
	for _, waiting := range []int{100, 10_000} {
		b.Run(fmt.Sprint(waiting, " waiting"), func(b *testing.B) {
			p := newSharedPool(b, 2*waiting+4)
			var greedy []*client
			for range waiting {
				greedy = append(greedy, p.join())
				greedy[len(greedy)-1].send("1", "2")
			}
			p.join().send("1", "2")
			for _, c := range greedy {
				c.send("3")
			}
			c := p.join()
			for b.Loop() {
				c.send("x")
				c.got = c.got[:0]
				c.release()
			}
		})
	}
}

func TestFloodIsPushedBack(t *testing.T) {
	c := newSharedPool(t, 2).join()
	taken := 0
	for taken < 4*maxEarlyMessages && c.segment("flood", true) {
		taken++
	}
	assert.Equal(t, 1+maxEarlyMessages, taken)
}

func TestHeldMessageIsNoLongerThanASlot(t *testing.T) {
	p := newSharedPool(t, 1)
	p.join().send("holder")
	c := p.join()
	c.segment("12345678", false)
	require.Nil(t, c.end)
	c.segment("9", false)
	require.NotNil(t, c.end)
	assert.ErrorIs(t, c.end.Err, cm.ErrTooLong)
}

func TestBrokenMessageGivesItsSlotToAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newSharedPool(t, 2)
		broken, holder, waiting := p.join(), p.join(), p.join()
		broken.segment("be", false)
		holder.send("holder")
		waiting.send("waiting")
		require.Empty(t, waiting.got)
		broken.qp.End(nil)
		synctest.Wait()
		assert.Equal(t, []string{"waiting"}, waiting.got)
		assert.Error(t, broken.end.Err)
		assert.NoError(t, p.Close())
	})
}

func TestAttachRefusesAnotherTransportsPool(t *testing.T) {
	assert.ErrorContains(t, Attach(new(client), newSharedPool(t, 1), nil), "not of the id's transport")
}

// After each random step, no slot is shared or lost, and no message waits that may have one.
func TestPoolKeepsItsInvariants(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		require.NoError(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(1, 6).Draw(t, "slots")
		p := newSharedPool(t, count)
		clients, sent := []*client{p.join(), p.join(), p.join(), p.join()}, map[*client][]string{}
		on := func(f func(*rapid.T, *client)) func(*rapid.T) {
			return func(t *rapid.T) { f(t, clients[rapid.IntRange(0, len(clients)-1).Draw(t, "client")]) }
		}
		t.Repeat(map[string]func(*rapid.T){
			"send": on(func(t *rapid.T, c *client) {
				if !c.qp.Closed() {
					message := rapid.StringMatching("[a-z]{0,8}").Draw(t, "message")
					cut := rapid.IntRange(0, len(message)).Draw(t, "cut")
					if cut > 0 {
						c.segment(message[:cut], false)
					}
					c.send(message[cut:])
					sent[c] = append(sent[c], message)
				}
			}),
			"release": on(func(_ *rapid.T, c *client) {
				if len(c.slots) > 0 {
					c.release()
				}
			}),
			"end": on(func(_ *rapid.T, c *client) {
				c.qp.End(nil)
				clients = append(clients, p.join())
			}),
			"": func(t *rapid.T) {
				var held []int
				holding := 0
				for _, c := range clients {
					held = append(held, c.slots...)
					holding += min(len(c.slots), 1)
				}
				slices.Sort(held)
				inBuffers, _ := slices.BinarySearch(held, count)
				require.Len(t, slices.Compact(held), len(held), "a slot is shared")
				for _, c := range clients {
					require.True(t, slices.Equal(sent[c][:len(c.got)], c.got), "sent %q, got %q", sent[c], c.got)
					if c.qp.Closed() {
						require.Len(t, c.got, len(sent[c]), "a message waits behind the end")
						continue
					}
					require.LessOrEqual(t, len(c.slots), (count+1)/2)
					if len(c.got) < len(sent[c]) {
						require.GreaterOrEqual(t, len(c.slots), count-inBuffers, "a message waits for no reason")
						require.True(t, len(c.slots) > 0 || holding >= count, "one that holds none is kept out")
					}
				}
			},
		})
	})
}
