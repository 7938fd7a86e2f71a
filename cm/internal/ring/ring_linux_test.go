package ring

import (
	"os"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
)

func TestLayout(t *testing.T) {
	assert.EqualValues(t, slabSize, unsafe.Sizeof(slab{}))
	assert.Zero(t, len(slab{}.frames)%link.HeaderSize)
	assert.LessOrEqual(t, int(unsafe.Sizeof(header{})), headerSize)
}

// write puts and flushes frames of that many bytes in all.
func write(w *wire, n int) {
	for n > 0 {
		room := w.Room(link.HeaderSize)
		if room == nil {
			panic("the ring is full")
		}
		size := min(len(room), n)
		clear(room[:size])
		w.Commit(size)
		n -= size
	}
	w.Flush(nil)
}

// drain returns how many bytes it has consumed.
func drain(t *testing.T, w *wire) (n int) {
	for {
		in, err := w.Input(link.HeaderSize, nil)
		require.NoError(t, err)
		if len(in) == 0 {
			return n
		}
		w.Consume(len(in))
		n += len(in)
	}
}

func residentSlabs(t *testing.T, body []byte) (n int) {
	pages := make([]byte, len(body)/os.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&body[0])), uintptr(len(body)), uintptr(unsafe.Pointer(&pages[0])))
	require.Zero(t, errno)
	for i := 0; i < len(pages); i += slabSize / os.Getpagesize() {
		n += int(pages[i] & 1)
	}
	return n
}

func bareWires(t *testing.T) (writer, reader *wire, body []byte) {
	wires, view := newWires(t)
	t.Cleanup(func() {
		for _, w := range wires {
			_, err := w.Close()
			assert.NoError(t, err)
		}
	})
	return wires[Client], wires[Server], view.Body()[:laneSize]
}

func TestSlabsAreReused(t *testing.T) {
	writer, reader, body := bareWires(t)
	for range 100 {
		write(writer, slabSize/2)
		require.Equal(t, slabSize/2, drain(t, reader))
	}
	assert.LessOrEqual(t, residentSlabs(t, body), 3)
}

func TestUnreadSlabsKeepToTheBudget(t *testing.T) {
	writer, reader, _ := bareWires(t)
	budget := cm.NewBudget(8 << 20)
	writer.Traits().Charge(budget.NewAccount())
	fill := func() (n int) {
		for ; writer.Room(maxPayload) != nil; n += maxPayload {
			writer.Commit(maxPayload)
		}
		writer.Flush(nil)
		return n
	}
	for range 2 {
		assert.Less(t, fill(), 6<<20)
		assert.InDelta(t, 4<<20, budget.Held(), 2*slabSize)
		drain(t, reader)
	}
	_, err := writer.Tend()
	require.NoError(t, err)
	assert.Zero(t, budget.Held())
}

func TestIdleSlabsGiveTheirPagesBack(t *testing.T) {
	writer, reader, body := bareWires(t)
	tend := func() (again bool) {
		must(writer.Tend())
		return must(writer.Tend())
	}
	for range 2 {
		write(writer, 8*slabSize)
		assert.True(t, tend())
		require.GreaterOrEqual(t, residentSlabs(t, body), 8, "the reader has yet to see them")
		require.Equal(t, 8*slabSize, drain(t, reader))
		assert.False(t, tend())
		assert.Equal(t, 1, residentSlabs(t, body))
	}
}

func TestRoomThatIsNotUsedNeedsNoTending(t *testing.T) {
	writer, reader, _ := bareWires(t)
	write(writer, len(slab{}.frames))
	writer.Room(1024)
	drain(t, reader)
	assert.False(t, must(writer.Tend()))
}

func TestCloseNeedsNoPeerAndLeavesItTheFrames(t *testing.T) {
	wires, _ := newWires(t)
	write(wires[Client], 64)
	drain(t, wires[Server])
	write(wires[Client], 2*slabSize)
	assert.Equal(t, link.Reach{Least: 64, Most: 64 + 2*slabSize}, must(wires[Client].Close()))
	assert.Equal(t, 2*slabSize, drain(t, wires[Server]))
	must(wires[Server].Close())
}

func TestRingThatIsFullBothWaysGoesOn(t *testing.T) {
	r := newServer(t).newRig(t, func(w *wire) {
		for range laneSize/slabSize - 2 {
			w.reservation.Allocate()
		}
	})
	data := noise(1 << 20)
	for range 3 {
		for _, w := range r.taps {
			w.deaf.Store(true)
			w.wasFull.Store(false)
		}
		results := make(chan error, 2)
		go func() { results <- exchange(patient(t), r.ends, data) }()
		go func() { results <- exchange(patient(t), r.other, data) }()
		require.Eventually(t, func() bool { return r.taps[Client].wasFull.Load() && r.taps[Server].wasFull.Load() }, patience, time.Millisecond)
		for side, w := range r.taps {
			w.deaf.Store(false)
			r.taps[1-side].ring()
		}
		require.NoError(t, <-results)
		require.NoError(t, <-results)
	}
}

// Wake-ups that nobody reads would fill the socket.
func TestEveryArmingGetsItsWakeUp(t *testing.T) {
	writer, reader, _ := bareWires(t)
	unread := func() int { return must(unix.IoctlGetInt(int(reader.fd), unix.SIOCINQ)) }
	for i := range 2000 {
		require.False(t, reader.Arm())
		before := unread()
		write(writer, link.HeaderSize)
		write(writer, link.HeaderSize)
		require.Equal(t, before+1, unread(), "round %d", i)
		require.True(t, reader.Arm(), "the frames came before this")
		reader.Disarm()
		drain(t, reader)
	}
}
