package link

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/soft"
	"github.com/wv/wv/internal/fifo"
)

// A large transfer between registered memory is direct: the wire's device moves its bytes, and no frame has them.
//
//	the side that has posted it                   the side that it is aimed at
//	exposes its buffer
//	kindOffer                    ------------->   checks the key, range and right, or finds the receive
//	[kindRecall]                 ------------->   has its device read or write the exposed buffer
//	ends the exposure            <-------------   kindOutcome
//	goes on in frames: with the last byte if the rest was moved, and otherwise with all
//
// The connection's later transfers wait meanwhile, which keeps their order. Each offer gets one outcome, and
// whatever goes wrong only makes that a no. So the frames report every fault, and finish the transfer after a
// change of wire. An offer counts only on the wire for which it was made.
//
// The device's calls are slow, so each side has a goroutine for them, which holds a [loan] of the memory.

const (
	// MinDirect is the least size of a direct transfer, and maxDirect the most of any.
	MinDirect, maxDirect = 256 << 10, math.MaxInt32
	// minMoved is the least that a device moves, since the last byte of a Send or Write goes in a frame.
	minMoved = MinDirect - 1
	// maxHeld is about the most that a connection takes in while it has no receive. A longer message has to wait for
	// one in any case, so its offer does. A shorter one is copied, since its sender may count on that.
	maxHeld = 2 * firstWindow
	// offerSize is that of an offer's payload: the transfer's [soft.Kind], and the exposure's [cm.Remote].
	offerSize = 1 + cm.RemoteSize

	// Memory that is recalled comes back within a round trip and a few of the device's transfers. If the peer takes longer
	// than this, the memory is taken back by force, which may cost the wire. So a link that has no other waits longer.
	resumablePatience, lastWirePatience = 250 * time.Millisecond, 2 * time.Second
)

// Device is a [Wire] that can also move bytes between this side's memory and the peer's, which has agreed to that. Its
// calls may be slow. They are made without the link's lock, and may overlap each other and all the wire's but Close.
type Device interface {
	// Expose opens exactly b to the peer.
	Expose(b []byte, access cm.Access) (Exposure, error)
	// Move reads or writes all of the peer's exposure, and returns when the device has let go of b. Once ctx has ended it
	// starts no more, and calls Cut if the rest is not done within patience. What it has written arrives before later frames.
	Move(ctx context.Context, kind cm.OpKind, b []byte, remote cm.Remote, patience time.Duration) error
	// Cut fails the wire, and returns when the device does no more for it.
	Cut()
}

// Exposure is memory that the peer may reach until Close or Withdraw. Each returns when the device has let go of it.
type Exposure interface {
	Remote() cm.Remote
	// Close is for when the peer has said that it is done.
	Close()
	// Withdraw is for when it may not be. It calls Cut if it needs the peer's device, and that has not answered within patience.
	Withdraw(patience time.Duration)
}

// device is the use of one wire's [Device].
type device struct {
	Device
	patience time.Duration
	attached context.Context // ends before the wire is closed
	detach   context.CancelFunc
	working  sync.WaitGroup
	loans    int
	// unanswered says that a recall has had no outcome in time. Until one comes, no offer is made and no recall waits.
	unanswered bool
}

// directLink is a link's part in direct transfers.
type directLink struct {
	device  *device // nil unless the wire is one
	notices fifo.Queue[notice]
	offers  map[uint32]*offer // this side's that have no outcome yet, by their connection's number
	// These are the bytes that the transport has yet to count.
	directBytes, copiedBytes int64
}

// notice is one of the three frames, before it is put. They are the link's own, so that they outlive their connection.
type notice struct {
	kind   kind
	number uint32
	moved  bool   // an outcome's
	offer  *offer // an offer's
}

// directConn is a connection's part. It has at most one offer in each direction.
type directConn struct {
	own, peers *offer
	copies     uint64 // one more than [soft.QP.Issued] for the last transfer that could not be direct
}

// offer is a transfer that is to be direct.
type offer struct {
	device *device
	target soft.Segment // the kind, key and offset
	remote cm.Remote    // the exposure
	loan   *loan        // nil unless this side's goroutine is at work

	// These are for this side's own.
	decided chan struct{} // closed when it has its outcome
	moved   bool
}

func (o *offer) isDecided() bool {
	select {
	case <-o.decided:
		return true
	default:
		return false
	}
}

// attach follows the coming of a wire.
func (l *link) attach(w Wire) {
	inner, ok := w.(Device)
	if !ok {
		return
	}
	l.device = &device{Device: inner, patience: lastWirePatience}
	l.device.attached, l.device.detach = context.WithCancel(context.Background())
	if l.resumer != nil {
		l.device.patience = resumablePatience
	}
	if l.offers == nil {
		l.offers = make(map[uint32]*offer)
	}
}

// detach comes before the wire's Close, and returns when all loans have ended. It releases the lock meanwhile.
func (l *link) detach() {
	d := l.device
	if d == nil {
		return
	}
	l.device = nil
	inUse := d.loans > 0
	l.mu.Unlock()
	defer l.mu.Lock()
	if inUse {
		d.Cut()
	}
	d.detach()
	d.working.Wait()
}

// goesDirect reports whether a transfer may begin to. A link that is promised to outlive its wire must be able to get
// another, which it cannot once its listener has closed.
func (l *link) goesDirect() bool { return l.device != nil && (l.resumer == nil || !l.retired) }

// borrow lends b to the device for o, unless it is not registered, and reports whether it has. It then calls work on a
// goroutine, without the lock, and after that done, with the lock and work's result.
func (c *conn) borrow(o *offer, b []byte, key uint32, work func(*loan) bool, done func(bool)) bool {
	l, d := c.link, o.device
	n := c.t.regions.lend(d.attached, b, key)
	if n == nil {
		return false
	}
	o.loan = n
	d.loans++
	c.QP.Pin()
	d.working.Go(func() {
		result := work(n)
		c.t.regions.takeBack(n) // This comes first, since the transfer's completion may close its Memory.
		l.mu.Lock()
		defer l.mu.Unlock()
		o.loan = nil
		d.loans--
		done(result)
		c.QP.Unpin()
		c.review()
		l.signalIdle()
		l.push()
	})
	return true
}

// recallLoans follows the closing of the queue pair.
func (c *conn) recallLoans() {
	if c.direct == nil {
		return
	}
	if o := c.direct.own; o != nil && o.loan != nil {
		o.loan.recall()
	} else if o != nil {
		c.concludeOwn()
	}
	c.recallPeers()
}

// awaitLoans follows that, and returns when the transfers are complete. It releases the lock meanwhile.
func (c *conn) awaitLoans() {
	for c.QP.Pinned() {
		c.link.awaitIdle()
	}
}

// These are for the side that has posted the transfer.

// offerNext makes an offer for the transfer whose turn it is, if that can be direct. It reports whether the transfer must wait.
func (c *conn) offerNext() (waits bool) {
	l := c.link
	if c.direct != nil && c.direct.own != nil {
		return true
	}
	target, large := c.QP.NextLarge(MinDirect)
	if !large || !l.goesDirect() || l.device.unanswered {
		return false
	}
	if c.direct == nil {
		c.direct = new(directConn)
	}
	switch {
	case c.direct.copies == c.QP.Issued()+1:
		return false
	case c.owed != 0: // An offer would pass the Accept.
		return true
	case target.Kind == soft.ReadRequest && c.QP.Fetching(): // It must see what an earlier atomic does.
		return true
	}
	b := target.Payload
	target.Payload = nil
	o := &offer{device: l.device, target: target, decided: make(chan struct{})}
	lent := c.borrow(o, b, 0, func(n *loan) bool { return c.expose(o, n) }, func(offered bool) {
		if !offered {
			close(o.decided)
		}
		c.concludeOwn()
	})
	if lent {
		c.direct.own = o
	} else {
		c.direct.copies = c.QP.Issued() + 1
	}
	return lent
}

// expose opens the memory until the offer is decided or the loan recalled, and reports whether it has made the offer. It takes the lock.
func (c *conn) expose(o *offer, n *loan) (offered bool) {
	l, d, access := c.link, o.device, cm.RemoteRead
	if o.target.Kind == soft.ReadRequest {
		access = cm.RemoteWrite
	}
	exposure, err := d.Expose(n.bytes, access)
	if err != nil {
		return false
	}
	offered = n.wanted.Err() == nil
	if offered {
		l.mu.Lock()
		o.remote = exposure.Remote()
		l.notices.Push(notice{kind: kindOffer, number: c.number, offer: o})
		l.offers[c.number] = o
		l.push()
		l.mu.Unlock()
		select {
		case <-o.decided:
		case <-n.wanted.Done():
			c.recallOwn(o)
		}
	}
	if offered && !o.isDecided() {
		exposure.Withdraw(d.patience)
	} else {
		exposure.Close()
	}
	return offered
}

// recallOwn asks the peer to stop, and waits a while for the outcome. If the exposure ended at once, the
// peer's device would find its key dead, which fails the wire. It takes the lock.
func (c *conn) recallOwn(o *offer) {
	l, d := c.link, o.device
	l.mu.Lock()
	defer l.mu.Unlock()
	l.notices.Push(notice{kind: kindRecall, number: c.number})
	l.push()
	if d.unanswered {
		return
	}
	limit := time.NewTimer(d.patience)
	defer limit.Stop()
	l.mu.Unlock()
	select {
	case <-o.decided:
	case <-d.attached.Done():
	case <-limit.C:
	}
	l.mu.Lock()
	d.unanswered = !o.isDecided()
}

// onOutcome finds no offer if its connection has ended without waiting for this.
func (l *link) onOutcome(c *conn, f *frame) {
	if l.device != nil {
		l.device.unanswered = false
	}
	o := l.offers[f.number]
	if o == nil {
		return
	}
	delete(l.offers, f.number)
	// What the peer's device has written may have been lost with its wire.
	o.moved = f.Key == 1 && (o.target.Kind != soft.ReadRequest || o.device == l.device)
	close(o.decided)
	if c != nil {
		c.concludeOwn()
		c.review()
	}
}

// concludeOwn lets the connection go on, or forgets a closed one's offer, once the exposure has ended.
func (c *conn) concludeOwn() {
	l, o := c.link, c.direct.own
	if o.loan != nil || !o.isDecided() && !c.QP.Closed() {
		return
	}
	c.direct.own = nil
	delete(l.offers, c.number)
	if c.QP.Closed() {
		return
	}
	if !o.moved {
		c.direct.copies = c.QP.Issued() + 1
		return
	}
	l.directBytes += int64(o.remote.Len)
	c.QP.SkipSent(int(o.remote.Len))
	if o.target.Kind == soft.ReadRequest {
		l.handovers.Push(handover{c, c.QP.Issued(), l.sent})
		l.haveLeft(l.left)
	}
}

// These are for the side that the transfer is aimed at.

func (l *link) onOffer(c *conn, f *frame) error {
	o := &offer{device: l.device, target: soft.Segment{Key: f.Key, Offset: f.Offset}}
	if len(f.Payload) != offerSize {
		return BadInput("offer")
	}
	o.target.Kind = soft.Kind(f.Payload[0])
	_ = o.remote.UnmarshalBinary(f.Payload[1:]) // It has the right length.
	switch k := o.target.Kind; {
	case k != soft.Send && k != soft.Write && k != soft.ReadRequest, c != nil && c.hasPeersOffer():
		return BadInput("offer")
	case l.notices.Len() > 3*l.mostOpen+maxUnsaid:
		return BadInput("offer, without reading the outcomes of earlier ones")
	case c == nil || c.Phase != soft.Open || c.QP.Closed() || c.QP.Streams() && k == soft.Send,
		o.remote.Len < minMoved || o.remote.Len > maxDirect:
		l.notices.Push(notice{kind: kindOutcome, number: f.number})
		return nil
	}
	if c.direct == nil {
		c.direct = new(directConn)
	}
	c.direct.peers = o
	c.QP.ExpectLarge(o.target.Kind)
	c.reviewPeers()
	return nil
}

func (c *conn) hasPeersOffer() bool { return c.direct != nil && c.direct.peers != nil }

// peersOfferWaits reports whether the peer has offered a message that has no receive yet.
func (c *conn) peersOfferWaits() bool { return c.hasPeersOffer() && c.direct.peers.loan == nil }

// reviewPeers begins to move what the peer has offered, or declines that, unless it has to wait for a receive.
func (c *conn) reviewPeers() {
	l, o := c.link, c.direct.peers
	size := int(o.remote.Len)
	usable := l.goesDirect() && o.device == l.device
	if usable && o.target.Kind == soft.Send && c.QP.Insist() == 0 && size > maxHeld {
		return
	}
	b, key := c.QP.Locate(&o.target, size), o.target.Key
	if o.target.Kind == soft.Send {
		key = 0
	}
	lent := usable && b != nil && c.borrow(o, b, key, func(n *loan) bool { return c.move(o, n) }, c.concludePeers)
	if !lent {
		c.concludePeers(false)
		l.kick()
	}
}

// move reports whether the device has moved all the bytes. It takes the lock.
func (c *conn) move(o *offer, n *loan) bool {
	l, kind := c.link, cm.OpRead
	if o.target.Kind == soft.ReadRequest {
		kind = cm.OpWrite
	}
	l.mu.Lock()
	l.catchUp()
	// A region's Close does not need the lock, and so may have looked for loans just before this one began.
	permitted := !c.QP.Closed() && c.QP.Locate(&o.target, len(n.bytes)) != nil
	l.mu.Unlock()
	return permitted && o.device.Move(n.wanted, kind, n.bytes, o.remote, o.device.patience) == nil
}

// catchUp takes in what has arrived. If this process was stopped, that may have the recall of an offer whose key is dead
// by now. It releases the lock meanwhile.
func (l *link) catchUp() {
	const maxRuns = 16
	for range maxRuns {
		for l.reading {
			l.awaitIdle()
		}
		if took := l.receive(false); !took {
			return
		}
		l.kick()
	}
}

func (c *conn) concludePeers(moved bool) {
	l, o := c.link, c.direct.peers
	c.direct.peers = nil
	l.notices.Push(notice{kind: kindOutcome, number: c.number, moved: moved})
	if !moved {
		return
	}
	l.directBytes += int64(o.remote.Len)
	if o.target.Kind == soft.Send {
		c.QP.SkipReceived(int(o.remote.Len))
	}
}

// recallPeers hurries the outcome of the peer's offer, if it has none yet.
func (c *conn) recallPeers() {
	if c.peersOfferWaits() {
		c.concludePeers(false)
	} else if c.hasPeersOffer() {
		c.direct.peers.loan.recall()
	}
}

// nextNotice sets f to the oldest one. An offer that was made for an earlier wire goes out empty, and so is declined.
func (l *link) nextNotice(f *frame, room []byte) {
	n := l.notices.Pop()
	l.notices.Trim()
	f.kind, f.number = n.kind, n.number
	if n.moved {
		f.Key = 1
	}
	if o := n.offer; o != nil {
		f.Key, f.Offset = o.target.Key, o.target.Offset
		f.Payload, _ = o.remote.AppendBinary(append(room[:0], byte(o.target.Kind))) // It never fails.
		if o.device != l.device {
			clear(f.Payload)
		}
	}
}

func (l *link) takeNotice(c *conn, f *frame) error {
	switch {
	case f.kind == kindOffer:
		return l.onOffer(c, f)
	case f.kind == kindOutcome:
		l.onOutcome(c, f)
	case c != nil:
		c.recallPeers()
	}
	return nil
}

// countBytes adds what the link has moved to the transport's counts.
func (l *link) countBytes() {
	l.t.directBytes.Add(l.directBytes)
	l.t.copiedBytes.Add(l.copiedBytes)
	l.directBytes, l.copiedBytes = 0, 0
}
