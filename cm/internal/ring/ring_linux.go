package ring

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/cm/internal/ring/mapper"
	"github.com/wv/wv/cm/internal/ring/segment"
	"github.com/wv/wv/internal/fifo"
	"github.com/wv/wv/internal/guard"
)

const (
	// segmentName is how /proc/PID/maps shows a segment.
	segmentName = "wv-shm"
	// maxPayload and maxUnpublished let the peer copy one piece out while the next goes in.
	maxPayload, maxUnpublished = 32 << 10, 16 << 10
	// maxInFlight keeps what is on its way in the processors' caches.
	maxInFlight = 1 << 20
	// freeSlabs is how many full slabs do not count in the budget. A peer that keeps up leaves no more.
	freeSlabs = 2 * maxInFlight / slabSize
)

// Create returns the descriptor of a new segment, which the caller closes.
func Create() (fd int, err error) { return segment.Create(segmentName, headerSize+2*laneSize) }

// wire is one side of a ring.
type wire struct {
	bell
	reservation   *mapper.Reservation
	local, remote net.Addr
	out, in       *lane
	err           error // the first value that made no sense

	// The writer's.
	writing                      *slab
	index, filled                int
	written, published, peerRead uint64
	full                         fifo.Queue[fullSlab]
	account                      *cm.Account
	charged                      int // to that

	// The reader's.
	reading           *slab
	at                int
	read, peerWritten uint64
	armed             bool
	fetched           byte // only keeps the compiler from dropping the loads
}

// fullSlab is one that the reader has not been seen to leave.
type fullSlab struct {
	index  int
	frames []byte
	end    uint64 // the position after its last frame
}

// Attach maps a segment, whose descriptor may be a peer's and is not needed afterwards. Unless it
// fails, the wire owns the socket, on which nothing else may follow.
func Attach(socket *net.UnixConn, fd int, side Side, local, remote net.Addr) (link.Wire, error) {
	memory, err := segment.Attach(fd, headerSize, 2*laneSize)
	if errors.Is(err, segment.ErrUnsafe) {
		err = fmt.Errorf("%w: what the listener sent is %w", cm.ErrProtocol, err)
	}
	if err != nil {
		return nil, err
	}
	h := headerOf(memory.Header())
	w := &wire{reservation: mapper.Reserve(memory, slabSize, int(side)), local: local, remote: remote, out: &h[side], in: &h[1-side]}
	w.attach(socket)
	_, first := w.reservation.Allocate()
	w.writing, w.reading = slabOf(first), slabOf(w.reservation.Initialize(0))
	return w, nil
}

func (w *wire) Traits() link.Traits {
	return link.Traits{
		Local: w.local, Remote: w.remote, MaxPayload: maxPayload, MaxInFlight: maxInFlight, Direct: true, Prompt: true,
		Copy: copyOut, Charge: func(a *cm.Account) { w.account = a },
	}
}

// charge has the account count that many full slabs.
func (w *wire) charge(slabs int) {
	if size := max(slabs-freeSlabs, 0) * slabSize; size != w.charged {
		w.account.Hold(size - w.charged)
		w.charged = size
	}
}

func (w *wire) Room(n int) []byte {
	if len(w.writing.frames)-w.filled < n && w.err == nil {
		w.touch(w.takeSlab)
	}
	if len(w.writing.frames)-w.filled < n {
		return nil
	}
	return w.writing.frames[w.filled:]
}

// takeSlab goes on to a further slab, if there is one and the budget allows it.
func (w *wire) takeSlab() {
	w.reclaim()
	if w.full.Len() >= freeSlabs && w.account.Room() < slabSize {
		return
	}
	index, b := w.reservation.Allocate()
	if b == nil {
		return
	}
	next := slabOf(b)
	next.length.store(0)
	w.writing.next.store(uint32(index))
	w.writing.length.store(uint32(w.filled))
	w.full.Push(fullSlab{w.index, w.writing.frames[:w.filled], w.written})
	w.writing, w.index, w.filled = next, index, 0
	w.charge(w.full.Len())
}

// reclaim gives back the slabs that the reader has left. Asking costs a cache miss, so it is not done for each frame.
func (w *wire) reclaim() {
	var err error
	w.peerRead, err = w.out.read.position(w.peerRead, w.published)
	w.err = cmp.Or(w.err, err)
	for w.full.Len() > 0 && w.full.At(0).end < w.peerRead {
		w.reservation.Deinitialize(w.full.Pop().index)
	}
	w.charge(w.full.Len())
}

func (w *wire) Commit(size int) {
	w.filled += size
	w.written += uint64(size)
	if w.written-w.published >= maxUnpublished {
		w.publish()
	}
}

func (w *wire) Flush(*sync.Mutex) uint64 {
	if w.published != w.written {
		w.touch(w.publish)
	}
	return w.published
}

func (w *wire) publish() {
	raceRelease()
	w.out.written.store(uint32(w.written))
	w.published = w.written
	if w.out.asleep.Load() != 0 && w.out.asleep.Swap(0) != 0 {
		w.ring()
	}
}

// touch runs f, which uses the segment. A page that the system cannot allocate fails the wire.
// Room, Commit, Input and Consume need none, since the link guards those.
func (w *wire) touch(f func()) {
	if err := guard.Do(f); err != nil {
		w.err = cmp.Or(w.err, err)
	}
}

func (w *wire) Input(int, *sync.Mutex) ([]byte, error) {
	if w.err != nil {
		return nil, w.err
	}
	if w.read == w.peerWritten {
		gone := w.gone.Load() // first, so that no last frame is missed
		w.peerWritten, w.err = w.in.written.position(w.read, w.read+laneSize)
		switch {
		case w.read != w.peerWritten:
		case gone && w.in.left.Load() != 0:
			return nil, link.ErrLeft
		case gone:
			return nil, link.ErrPeerGone
		default:
			return nil, w.err
		}
	}
	end, ok := w.end()
	if ok && end == w.at {
		end, ok = w.nextSlab()
	}
	if !ok || end <= w.at {
		w.err = corrupt("slab")
		return nil, w.err
	}
	in := w.reading.frames[w.at:min(end, w.at+int(w.peerWritten-w.read))]
	w.fetch(in)
	return in, nil
}

// fetch has the first lines of the input come from the writer's cache together. The link would ask for a
// payload only once it has the header, and so wait for one after the other.
func (w *wire) fetch(in []byte) {
	const line, most = 64, 256
	for i := min(len(in), most) - 1; i > 0; i -= line {
		w.fetched += in[i]
	}
}

// end returns where the frames of the slab that is being read end at the latest.
func (w *wire) end() (int, bool) {
	const most = uint32(len(slab{}.frames))
	length, ok := w.reading.length.load()
	return int(cmp.Or(length, most)), ok && length <= most
}

func (w *wire) nextSlab() (end int, ok bool) {
	index, ok := w.reading.next.load()
	b := w.reservation.Initialize(index)
	if !ok || b == nil {
		return 0, false
	}
	w.reading, w.at = slabOf(b), 0
	return w.end()
}

func (w *wire) Consume(n int) {
	w.at += n
	w.read += uint64(n)
	raceRelease()
	w.in.read.store(uint32(w.read))
}

func (w *wire) Disarm() {
	if w.armed {
		w.touch(w.disarm)
	}
}

func (w *wire) disarm() {
	if asleep := w.in.asleep.Swap(0); w.armed && asleep == 0 {
		w.rung()
	}
	w.armed = false
}

func (w *wire) Arm() (pending bool) {
	w.touch(func() {
		w.disarm()
		w.armed = true
		w.in.asleep.Store(1)
		written, ok := w.in.written.load()
		pending = !ok || written != uint32(w.read)
	})
	return pending || w.err != nil || w.gone.Load()
}

func (w *wire) Unconfirmed() int { return 0 }

func (w *wire) Tend() (again bool, err error) {
	w.touch(w.reclaim)
	more := w.reservation.Trim()
	return more || w.full.Len() > 0 && w.peerRead < w.published, w.err
}

// Leave implements [link.Leaver].
func (w *wire) Leave(keep func(position uint64, frames []byte)) error {
	return guard.Do(func() {
		w.out.left.Store(1)
		for i := range w.full.Len() {
			s := w.full.At(i)
			keep(s.end-uint64(len(s.frames)), s.frames)
		}
		keep(w.written-uint64(w.filled), w.writing.frames[:w.filled])
	})
}

// Close needs no peer: what was written stays in its own mapping. A peer that has gone has read exactly
// what it has said.
func (w *wire) Close() (link.Reach, error) {
	gone := w.gone.Load()
	w.touch(w.reclaim)
	reach := link.Reach{Least: w.peerRead, Most: w.published}
	if gone && w.err == nil {
		reach.Most = w.peerRead
	}
	w.charge(0)
	_ = w.socket.Close()
	return reach, w.reservation.Release()
}
