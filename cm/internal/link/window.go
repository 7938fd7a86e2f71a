package link

import (
	"cmp"
	"math"

	"github.com/wv/wv/cm"
)

// A link never stops receiving, so it pushes back with credit. Only Sends use that up, since all
// other bytes have a place to go. A Send needs two kinds:
//
//   - The connection's, which bounds what one stalled receiver holds. It is topped up when half is
//     used, unless the queue pair is full. It promises no memory, so an idle connection costs nothing.
//   - The link's, which is promised in the peer's account. It is topped up as frames arrive, for as long as
//     the account has room, and what a burst has added to it is given back when the link is idle.
//
// Either grows when the sender says that it has run out. The receiver can't tell by itself, since
// its next credit may be on the way.
//
// When the link's credit is withheld, each connection that has a message says what it wants to send. It is
// invited to once that would go straight to a receive, a pool's buffer or a stream's reader. So such a
// message gets through whatever the other connections hold.
const (
	firstWindow, maxWindow         = 256 << 10, 16 << 20
	firstLinkWindow, maxLinkWindow = 4 << 20, 64 << 20
	minLinkWindow                  = 4 << 10
	// ownShare is what each connection adds to Config.MaxEarlyBytes.
	ownShare = 64 << 10
)

// cost is the credit that a Send's frame takes. The header counts, so that empty messages are
// bounded too. It may overdraw the credit, and the payload may not.
func cost(payload int) int32 { return int32(HeaderSize + payload) }

var errOverrun = BadInput("message, beyond its credit")

// window is a connection's credit in both directions.
type window struct {
	credit  int32 // what this side may send
	granted int32 // what the peer may send
	size    int32 // what that is topped up to
	arrived int32 // the cost of what has come since size last grew, up to twice maxWindow
	full    bool  // the peer gets no more until half of the early messages are received

	wanted, asked want // this side's, and the peer's
}

// want is one direction's message that goes without the link's credit.
type want struct {
	pending bool // it has been asked for, and not yet invited
	number  uint32
	size    int32 // what is left of the message
	invited int32 // one more than the payload that may be sent, or 0
}

// use reports whether a frame keeps to the invitation.
func (w *want) use(f *frame) bool {
	ok := len(f.Payload) < int(w.invited)
	w.invited -= int32(len(f.Payload))
	if f.Last || w.invited <= 1 {
		w.invited = 0
	}
	return ok
}

// linkCredit is a link's credit in both directions.
type linkCredit struct {
	credit, first int32 // what this side may send, and the first credit that it was given
	withheld      bool  // the peer gives no more for now

	account              *cm.Account
	limit                int64 // Config.MaxEarlyBytes
	granted, size, least int32
	withholding          bool
}

// init gives a new link less the more is promised already, so that any number of idle ones leave most
// of the budget free.
func (w *linkCredit) init(account *cm.Account, limit int64) {
	budget := account.Budget()
	floor := min(max(budget.Limit()/8192, minLinkWindow), 128<<10)
	size := max(min((budget.Limit()/4-budget.Promised())/64, firstLinkWindow), floor)
	if limit > 0 {
		limit = max(limit, 4*minLinkWindow)
		size = min(size, limit/4)
	}
	w.account, w.limit, w.least = account, limit, int32(size)
	w.resize(w.least)
}

// resize also ends the withholding if that leaves no credit to withhold.
func (w *linkCredit) resize(size int32) {
	w.account.Promise(int(size - w.size))
	w.size = size
	w.withholding = w.withholding && w.low()
}

// room returns how much more the link may hold, with that many connections.
func (w *linkCredit) room(open int) int64 {
	if w.limit == 0 {
		return w.account.Room()
	}
	return min(w.account.Room(), w.limit+int64(open)*ownShare-w.account.Used())
}

// holdsOnly reports whether the account has nothing but the credit and that many bytes.
func (w *linkCredit) holdsOnly(n int) bool { return w.account.Used() == int64(w.size)+int64(n) }

func (w *linkCredit) low() bool { return w.granted <= w.size-w.size/4 }

// due reports whether the peer is to get credit, or to hear that it gets none.
func (w *linkCredit) due(open int) bool { return w.low() && (!w.withholding || w.room(open) > 0) }

// next sets f to the frame that is due. The window shrinks with the room, since a message may
// take several times its cost in memory.
func (w *linkCredit) next(f *frame, open int) {
	room := w.room(open)
	f.kind, w.withholding = kindLinkCredit, room <= 0
	if w.withholding {
		w.resize(max(w.least, w.granted))
		return
	}
	if most := max(room/4, int64(w.least+max(w.granted, 0))); most < int64(w.size) {
		w.resize(int32(most))
	}
	f.Key, w.granted = uint32(w.size-w.granted), w.size
}

// charge accounts for a frame that has arrived.
func (w *linkCredit) charge(f *frame, open int) error {
	if w.granted <= 0 || len(f.Payload) > int(w.granted) {
		return errOverrun
	}
	w.granted -= cost(len(f.Payload))
	if f.flags&flagLinkStarved != 0 && !w.withholding {
		w.resize(w.size + int32(max(min(3*int64(w.size), maxLinkWindow-int64(w.size), w.room(open)/4), 0)))
	}
	return nil
}

func (w *linkCredit) onCredit(n uint32) error {
	if int64(w.credit)+int64(n) > maxLinkWindow {
		return BadInput("credit")
	}
	w.credit, w.withheld = w.credit+int32(n), n == 0
	w.first = cmp.Or(w.first, int32(n))
	return nil
}

// surplus returns the credit that an idle link should give back.
func (w *linkCredit) surplus() int32 { return max(w.credit-w.first, 0) }

func (w *linkCredit) onReturn(n uint32) error {
	if int64(n) > int64(w.granted) {
		return BadInput("credit")
	}
	w.granted -= int32(n)
	w.resize(max(w.least, w.granted))
	return nil
}

// holdBack tells the queue pair which transfers have to wait, and returns what sendable does. One that is to be direct begins here.
func (c *conn) holdBack() (sendable int) {
	sendable = c.sendable()
	c.QP.SendsHeld, c.QP.ReadsHeld = sendable == 0, !c.link.ownReads.allow(c.ownReads)
	if c.link.device != nil || c.QP.AllHeld {
		c.QP.AllHeld = c.offerNext()
	}
	return sendable
}

// sendable returns the most payload that the next frame of a Send may have, or 0 if there may be none.
func (c *conn) sendable() int {
	link := c.link.credit.credit
	if c.wanted.invited > 0 {
		link = max(c.wanted.invited-1, 1)
	}
	return int(max(min(c.credit, link), 0))
}

// spend accounts for a frame of a Send that is about to be put.
func (c *conn) spend(f *frame) {
	n, link := cost(len(f.Payload)), &c.link.credit
	c.credit -= n
	c.wanted.pending = false
	if c.credit <= 0 {
		f.flags |= flagStarved
	}
	if c.wanted.invited > 0 {
		f.flags |= flagInvited
		c.wanted.use(f)
		return
	}
	link.credit -= n
	if link.credit <= 0 {
		f.flags |= flagLinkStarved
	}
}

// charge accounts for a frame of a Send that is about to be delivered.
func (c *conn) charge(f *frame) error {
	if f.flags&flagInvited == 0 {
		c.asked.pending, c.asked.invited = false, 0
	} else if kept := c.asked.use(f); !kept {
		return errOverrun
	}
	if c.granted <= 0 || len(f.Payload) > int(c.granted) {
		return errOverrun
	}
	c.granted -= cost(len(f.Payload))
	c.arrived = min(c.arrived+cost(len(f.Payload)), 2*maxWindow)
	return nil
}

// grow is only for a receiver that keeps up. It follows the frame's delivery, which shows whether that is held.
func (c *conn) grow() {
	if held := c.QP.Held(); !c.full && int(c.arrived)-held >= int(c.size)/2 {
		most := min(maxWindow, 2*cmp.Or(c.link.traits.MaxInFlight, maxWindow))
		c.size, c.arrived = int32(min(4*int(c.size), most)), int32(held)
	}
}

// reviewCredit decides whether the peer is pushed back.
func (c *conn) reviewCredit() {
	if c.granted > c.size/2 && !c.full {
		return
	}
	if !c.full && c.QP.Full() {
		c.full, c.size = true, max(c.size/2, firstWindow)
	}
	if c.full && !c.QP.HalfEmpty() {
		c.QP.Insist() // An unfinished message may need a pool's buffer.
	}
	c.full = c.full && !c.QP.HalfEmpty()
}

func (c *conn) creditDue() bool { return c.granted <= c.size/2 && !c.full }

func (c *conn) nextCredit(f *frame) {
	f.kind, f.Key, c.granted = kindCredit, uint32(c.size-c.granted), c.size
}

func (c *conn) onCredit(n uint32) error {
	if int64(c.credit)+int64(n) > maxWindow {
		return BadInput("credit")
	}
	c.credit += int32(n)
	return nil
}

func (c *conn) nextWant(f *frame) {
	c.wanted = want{pending: true, number: c.wanted.number + 1}
	f.kind, f.Key, f.Offset = kindWant, c.wanted.number, uint64(c.QP.NextSend())
}

func (c *conn) onWant(f *frame) {
	c.asked = want{pending: true, number: f.Key, size: int32(min(f.Offset, math.MaxInt32-1))}
}

func (c *conn) invitationDue() bool { return c.asked.pending && c.QP.Insist() > 0 }

// nextInvitation reports false if the reader has gone meanwhile.
func (c *conn) nextInvitation(f *frame) bool {
	takes := c.QP.Insist()
	if takes == 0 {
		return false
	}
	n := min(takes, int(c.asked.size))
	c.asked.pending, c.asked.invited = false, int32(n)+1
	f.kind, f.Key, f.Offset = kindInvite, c.asked.number, uint64(n)
	return true
}

// onInvitation ignores one for a message that has gone on with the link's credit meanwhile.
func (c *conn) onInvitation(f *frame) {
	if c.wanted.pending && f.Key == c.wanted.number {
		c.wanted.pending, c.wanted.invited = false, int32(min(f.Offset, math.MaxInt32-1))+1
	}
}
