package shm

// news is a set of things that one side has to tell the other about a slab.
//
// The client starts with newsOpen. Each side says newsClose once, and then touches
// the rings no more. The server answers the client's newsClose with newsDone, after
// which the client may reuse the slab.
type news uint8

const (
	newsOpen  news = 1 << iota // the slab holds a request
	newsReady                  // there are new records, or room for some
	newsClose
	newsDone
	allNews = newsOpen | newsReady | newsClose | newsDone
)

// newsCopies repeats news in each byte of a word, as a check that survives an OR.
const newsCopies = 0x0101010101010101

// mailbox is one direction's slabs that have news: a stack linked through the slabs,
// so it cannot fill up. Its top also says whether the receiver sleeps, so that only
// the first news after that costs a wake-up.
type mailbox struct {
	top   *word
	slabs []slab
	from  side
}

// The values of top and lane.next. Zero is none of them: it passes a word's check, and
// would make the mailbox lose news or a wake-up.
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

// notice is one slab's news.
type notice struct {
	index int
	news  news
}

// maxPushes bounds the attempts at one post, which a peer could foil for ever.
const maxPushes = 1 << 20

// post adds news, and reports whether to wake the receiver. Posts for one slab are
// made one at a time.
func (m *mailbox) post(index int, n news) (wake bool, err error) {
	lane := &m.slabs[index][m.from]
	if earlier := lane.news.Or(uint64(n) * newsCopies); earlier != 0 {
		_, err := parseNews(earlier)
		return false, err
	}
	for range maxPushes {
		bits := m.top.bits.Load()
		top, ok := unseal(bits)
		if !ok || top < empty {
			break
		}
		lane.next.store(top)
		if m.top.bits.CompareAndSwap(bits, seal(firstSlab+uint32(index))) {
			return top == asleep, nil
		}
	}
	return false, corrupt("slab number")
}

// take appends all the news to notices, newest first, and marks the receiver awake.
func (m *mailbox) take(notices []notice) ([]notice, error) {
	at, ok := unseal(m.top.bits.Swap(seal(empty)))
	for ok && at >= firstSlab && at-firstSlab < uint32(len(m.slabs)) && len(notices) < len(m.slabs) {
		index := int(at - firstSlab)
		lane := &m.slabs[index][m.from]
		at, ok = lane.next.load() // first, since a slab without news may be pushed again
		n, err := parseNews(lane.news.Swap(0))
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

func parseNews(bits uint64) (news, error) {
	n := news(bits) & allNews
	if n == 0 || uint64(n)*newsCopies != bits {
		return 0, corrupt("flags")
	}
	return n, nil
}

func (m *mailbox) isEmpty() bool { return m.top.bits.Load() == seal(empty) }

// sleep asks for a wake-up with the next news. It returns false if there is some already.
func (m *mailbox) sleep() bool { return m.top.bits.CompareAndSwap(seal(empty), seal(asleep)) }
