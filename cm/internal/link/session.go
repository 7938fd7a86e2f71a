package link

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/wv/wv/cm"
)

// Session finds the further wires of one link, so that it can move to a better path, fail over and move back.
type Session interface {
	// Run returns soon after ctx has ended, as it does with the link. It closes every wire that it does not hand over.
	Run(ctx context.Context, s *Switch)
	// Patience returns how long the link may be without a wire, after one has failed for that cause, and had been
	// silent for that long. It is called under the link's lock.
	Patience(cause error, silence time.Duration) time.Duration
	// Moving reports whether a further wire is so nearly set up that the peer may have left the old one for it. It is called
	// under the link's lock.
	Moving() bool
}

// First is a link's first wire, as a carrier returns it if the link is to outlive that.
type First struct {
	Wire
	Path    Path
	Session Session
	// Local and Remote are the link's addresses, on whatever wire.
	Local, Remote net.Addr
	// Lanes is how many links the client should have to this target.
	Lanes int
	// Identity is the zero value for a link without TLS.
	Identity Identity
}

// Identity is what a TLS handshake has found out about a link's peer.
type Identity struct {
	TLS *tls.ConnectionState
	// TimeLeft returns for how much longer that is good for further connections. It does not block.
	TimeLeft func() time.Duration
}

// RenewalTime is the most by which a client stops using a link for new connections before its server would refuse them.
const RenewalTime = 2 * time.Second

// isOutdated needs no lock. It is asked for each connection, since a timer would be late after a pause of the process.
func (l *link) isOutdated() bool { return l.isOutdatedIn(0) }

func (l *link) isOutdatedIn(d time.Duration) bool {
	return l.identified.Load() && l.identity.TimeLeft() <= d
}

// Leaver is a wire whose frames need no copy to be sent again, since it has them until the peer has taken them in. The end of
// such a wire is its peer's crash, unless Input says [ErrLeft].
type Leaver interface {
	// Leave comes before Close if the link goes on. It passes the frames that the peer may lack to keep, in
	// order, and with the positions that they have on this wire.
	Leave(keep func(position uint64, frames []byte)) error
}

// ErrLeft is the error of a wire that the peer has given up for another.
var ErrLeft = fmt.Errorf("%w: the peer has given the wire up", cm.ErrDisconnected)

// Switch is a link as its session sees it. Its methods are safe for concurrent use, also after the link's end.
type Switch resumer

// Stirred has a value after the link has lost its wire, or has stopped hearing from the peer.
func (s *Switch) Stirred() <-chan struct{} { return s.stirred }

// Trouble says whether the link needs a wire, and why. If it is only silent, the peer may be stopped.
func (s *Switch) Trouble() (silent bool, cause error) {
	l := s.l
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case s.next != nil || !l.alive():
	case s.inner == nil:
		return false, l.lost
	case l.mute && !l.traits.Direct:
		return true, errSilent
	}
	return false, nil
}

var errSilent = fmt.Errorf("%w: it has stopped answering", cm.ErrUnreachable)

// Replace has the link go on over w, which it then owns. If that is a better path, it first drains the old wire.
func (s *Switch) Replace(w Wire, path Path) {
	l, unwanted := s.l, w
	l.mu.Lock()
	if path.Kind > l.path.Kind {
		(*resumer)(s).drain()
	}
	if l.alive() {
		unwanted, s.next, s.nextPath = s.next, w, path
		if s.inner != nil && l.mute {
			l.lost = errSilent
		}
		(*resumer)(s).stopUsing()
		s.changed.Broadcast()
	}
	l.mu.Unlock()
	if unwanted != nil {
		_, _ = unwanted.Close() // It has carried nothing.
	}
}

// Drop gives the wire up, as if it had failed for that cause.
func (s *Switch) Drop(cause error) {
	s.l.mu.Lock()
	defer s.l.mu.Unlock()
	(*resumer)(s).drop(cause)
}

// Fail ends the link.
func (s *Switch) Fail(cause error) {
	s.l.mu.Lock()
	defer s.l.mu.Unlock()
	s.l.fail(cause)
}

// Explain sets what both sides show of why the link is on no better path.
func (s *Switch) Explain(note string) {
	l := s.l
	l.mu.Lock()
	defer l.mu.Unlock()
	note = strings.Map(printable, note)
	if note != l.note && l.alive() {
		l.note, l.noteDue = note, true
		l.kick()
	}
}
