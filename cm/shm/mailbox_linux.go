package shm

// signals is a set of things that one side has to tell the other about a slab.
//
// The client starts with signalOpen. Each side says signalClose once, and then touches
// the rings no more. The server answers the client's signalClose with signalDone, after
// which the client may reuse the slab.
type signals uint8

const (
	signalOpen  signals = 1 << iota // the slab holds a request
	signalReady                     // there are new records, or room for some
	signalClose
	signalDone
	allSignals = signalOpen | signalReady | signalClose | signalDone
)

// signalCopies repeats the signals in each byte of a word, as a check that survives an OR.
const signalCopies = 0x0101010101010101

// mailbox is one direction's slabs that have signals: a stack linked through the slabs,
// so it cannot fill up. Its top also says whether the receiver sleeps, so that only
// the first signal after that costs a wake-up.
type mailbox struct {
	top   *word
	slabs []slab
	from  side
}

// The values of top and lane.next. Zero is none of them: it passes a word's check, and
// would make the mailbox lose a signal or a wake-up.
const (
	empty     = iota + 1
	asleep    // and empty
	firstSlab // plus the slab's index
)

// emptyMailboxes prepares a new segment, before the client gets it.
func (h *header) emptyMailboxes() {
	h.tops[client].store(empty)
	h.tops[server].store(empty)
}

// notice is one slab's signals.
type notice struct {
	index   int
	signals signals
}

// maxPushes bounds the attempts at one post, which a peer could foil for ever.
const maxPushes = 1 << 20

// post adds signals, and reports whether to wake the receiver. Posts for one slab are
// made one at a time.
func (m *mailbox) post(index int, n signals) (wake bool, err error) {
	lane := &m.slabs[index][m.from]
	if earlier := lane.signals.Or(uint64(n) * signalCopies); earlier != 0 {
		_, err := parseSignals(earlier)
		return false, err
	}
	for range maxPushes {
		bits := m.top.bits.Load()
		top, ok := unseal(bits)
		if !ok || top < empty {
			break
		}
		lane.next.store(top)
		if pushed := m.top.bits.CompareAndSwap(bits, seal(firstSlab+uint32(index))); pushed {
			return top == asleep, nil
		}
	}
	return false, corrupt("slab number")
}

// take appends a notice for each slab that has signals, newest first, and marks the receiver awake.
func (m *mailbox) take(notices []notice) ([]notice, error) {
	at, ok := unseal(m.top.bits.Swap(seal(empty)))
	for ok && at >= firstSlab && at-firstSlab < uint32(len(m.slabs)) && len(notices) < len(m.slabs) {
		index := int(at - firstSlab)
		lane := &m.slabs[index][m.from]
		at, ok = lane.next.load() // first, since a slab without signals may be pushed again
		n, err := parseSignals(lane.signals.Swap(0))
		if err != nil {
			return nil, err
		}
		notices = append(notices, notice{index, n})
	}
	if !ok || at != empty && at != asleep {
		return nil, corrupt("slab number")
	}
	return notices, nil
}

func parseSignals(bits uint64) (signals, error) {
	n := signals(bits) & allSignals
	if n == 0 || uint64(n)*signalCopies != bits {
		return 0, corrupt("flags")
	}
	return n, nil
}

func (m *mailbox) isEmpty() bool { return m.top.bits.Load() == seal(empty) }

// sleep asks for a wake-up with the next signal. It returns false if there is one already.
func (m *mailbox) sleep() bool { return m.top.bits.CompareAndSwap(seal(empty), seal(asleep)) }
