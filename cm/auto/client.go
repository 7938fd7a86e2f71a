package auto

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
	"github.com/wv/wv/internal/cmerr"
)

const (
	// attachTime bounds an attempt at a better path. If the link needs a wire meanwhile, it has only graceTime more,
	// since the attempt's own success may be why the old one has ended.
	attachTime, graceTime = 10 * time.Second, 250 * time.Millisecond
	// Attempts to get a wire at all come ever less often, from the first of these to the second.
	minPause, maxPause = 5 * time.Millisecond, 250 * time.Millisecond
	// headStart is how long each TCP address is tried before the next joins it.
	headStart = 20 * time.Millisecond
)

// client is a link's [link.Session] on the side that has dialled. One goroutine at a time uses it.
type client struct {
	*carrier
	secret   secret
	attempts uint32
	paths    Paths  // that both sides allow
	socket   string // the listener's, for shared memory

	ways    []*way // the best first
	current *way
	since   time.Time
	lanes   int              // how many ways there are of the best kind
	absent  map[Paths]string // why there is no way of a kind
}

func (c *carrier) newClient(answer details, from netip.Addr, tcp *net.TCPConn, lane int) (*client, error) {
	secret, ok := parseSecret(answer.Secret)
	if !ok {
		return nil, errDamagedHello
	}
	o := answer.Offers
	s := &client{carrier: c, secret: secret, paths: c.Paths & answer.Paths, socket: o.SharedMemory, since: time.Now()}
	s.absent = map[Paths]string{SharedMemory: "at the server, " + o.NoSharedMemory, RDMA: "at the server, " + o.NoRDMA}
	for _, n := range pathNames {
		if c.Paths&n.path == 0 {
			s.absent[n.path] = "the client's Driver.Paths lacks it"
		} else if s.paths&n.path == 0 {
			s.absent[n.path] = "the server's Driver.Paths lacks it"
		}
	}

	var own []subnet
	if len(o.TCP)+len(o.RDMA) > 0 {
		own = subnets()
	}
	first := addrPort(tcp.LocalAddr()).Addr()
	dialled := &way{path: TCP, remote: addrPort(tcp.RemoteAddr()), local: from, zone: tcp.RemoteAddr().(*net.TCPAddr).Zone}
	sameHost := dialled.remote.Addr().IsLoopback() || cardOf(own, dialled.remote.Addr()) != ""
	overTCP := []*way{dialled}
	if !sameHost {
		overTCP = append(overTCP, tcpWays(own, first, o.TCP)...)
	}
	var overRDMA []*way
	if s.paths&RDMA != 0 && len(o.RDMA) > 0 {
		devices, err := c.usableDevices()
		overRDMA = deviceWays(own, devices, dialled, first, o.RDMA)
		s.absent[RDMA] = "at the client, " + cmp.Or(err, errors.New("no device is on a subnet with one of the server's")).Error()
	}
	if s.paths&SharedMemory != 0 && s.socket != "" {
		s.ways = []*way{{path: SharedMemory}}
	}
	s.ways, s.current = slices.Concat(s.ways, startAt(overRDMA, lane), startAt(overTCP, lane)), dialled
	s.lanes = cmp.Or(len(overRDMA), len(overTCP))
	if sameHost || len(overRDMA) == 0 && s.paths&TCP == 0 {
		s.lanes = 1
	}
	return s, nil
}

// firstWire is for a link that may not use TCP.
func (s *client) firstWire(ctx context.Context) (link.Wire, link.Path, error) {
	for _, w := range s.ways {
		if w.path == TCP {
			break
		}
		if wire, path, err := s.attach(ctx, w); err == nil {
			return wire, path, nil
		}
	}
	s.current = nil
	return nil, link.Path{}, fmt.Errorf("%w: no path that Driver.Paths allows reaches it: %+q", cm.ErrUnreachable, s.note())
}

// Patience implements [link.Session].
func (s *client) Patience(cause error, silence time.Duration) time.Duration {
	return s.patience(cause, silence, s.PeerTimeout)
}

// patience counts the time for which a path that has vanished was silent before that was certain.
func (c *carrier) patience(cause error, silence, otherwise time.Duration) time.Duration {
	if errors.Is(cause, cm.ErrUnreachable) {
		return max(c.PeerTimeout-silence-time.Second/2, time.Second)
	}
	return otherwise
}

// Run implements [link.Session].
func (s *client) Run(ctx context.Context, l *link.Switch) {
	defer s.Cutter.add(l)()
	for failures := 0; ctx.Err() == nil; {
		var wait <-chan time.Time
		if silent, cause := l.Trouble(); cause != nil {
			if failures == 0 {
				s.lose(cause)
			}
			if replaced := s.recover(ctx, l, silent, failures); replaced {
				failures = 0
				continue
			}
			wait = time.After(min(minPause<<min(failures, 8), maxPause))
			failures++
		} else {
			failures = 0
			l.Explain(s.note())
			w, rests := s.nextBetter()
			if w != nil && rests <= 0 {
				s.improve(ctx, l, w)
				continue
			}
			if w != nil {
				wait = time.After(rests)
			}
		}
		select {
		case <-ctx.Done():
		case <-l.Stirred():
		case <-wait:
		}
	}
}

// lose notes the failure of the way in use. A cut says nothing about the way itself.
func (s *client) lose(cause error) {
	if time.Since(s.since) >= provenTime || errors.Is(cause, errCut) || errors.Is(cause, link.ErrLeft) {
		s.current.rest = 0
	}
	s.current.failed(cause)
}

// nextBetter returns the best way above the current one that may be tried now, or else the first that may be
// and how long that is, or nil.
func (s *client) nextBetter() (next *way, rests time.Duration) {
	for _, w := range s.ways[:slices.Index(s.ways, s.current)] {
		if errors.Is(w.failure, errOtherHost) {
			continue
		}
		if !w.rests() {
			return w, 0
		}
		if next == nil || w.restsUntil.Before(next.restsUntil) {
			next = w
		}
	}
	if next == nil {
		return nil, 0
	}
	return next, time.Until(next.restsUntil)
}

// improve tries to move the link to w.
func (s *client) improve(ctx context.Context, l *link.Switch, w *way) {
	ctx, cancel := context.WithTimeout(ctx, attachTime)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		select {
		case <-l.Stirred():
			timer := time.AfterFunc(graceTime, cancel)
			defer timer.Stop()
			<-ctx.Done()
		case <-ctx.Done():
		}
	})
	if wire, path, err := s.attach(ctx, w); err == nil {
		l.Replace(wire, path)
	}
}

// recover reports whether it has given the link a wire. TCP is the quickest to set up, so better ways are
// left to improve. If the old wire is only silent, its server may be stopped, and so nothing ends the link.
func (s *client) recover(ctx context.Context, l *link.Switch, silent bool, failures int) bool {
	ctx, cancel := context.WithTimeout(ctx, min(time.Second<<min(failures, 8), 30*time.Second))
	defer cancel()
	var wire link.Wire
	var path link.Path
	var err error
	if s.paths&TCP != 0 {
		wire, path, err = s.attachOverTCP(ctx, s.waysOf(TCP))
	} else {
		ways := s.waysOf(s.paths)
		wire, path, err = s.attachWhileKnown(ctx, ways[failures%len(ways)])
	}
	switch {
	case err == nil:
		l.Replace(wire, path)
	case silent:
	case errors.Is(err, errUnknownLink):
		l.Fail(err)
	case errors.Is(err, cmerr.ErrNoListener):
		l.Fail(fmt.Errorf("%w, and nobody listens there now", link.ErrPeerGone))
	}
	return err == nil
}

// attachWhileKnown is attach, and asks the server over TCP whether it is still there if that fails.
func (s *client) attachWhileKnown(ctx context.Context, w *way) (link.Wire, link.Path, error) {
	wire, path, err := s.attach(ctx, w)
	if err != nil {
		err = cmp.Or(s.ask(ctx), fmt.Errorf("the path has failed: %s", err.Error()))
	}
	return wire, path, err
}

// waysOf returns those of some kinds, the ones that rest last.
func (s *client) waysOf(paths Paths) []*way {
	var fresh, resting []*way
	for _, w := range s.ways {
		switch {
		case w.path&paths == 0:
		case w.rests():
			resting = append(resting, w)
		default:
			fresh = append(fresh, w)
		}
	}
	slices.SortStableFunc(resting, func(a, b *way) int { return a.restsUntil.Compare(b.restsUntil) })
	return append(fresh, resting...)
}

// note says why no way of a better kind is in use.
func (s *client) note() string {
	var notes []string
	for _, n := range pathNames {
		if s.current != nil && s.current.path == n.path {
			break
		}
		why := s.absent[n.path]
		if ways := s.waysOf(n.path & s.paths); len(ways) > 0 && ways[0].failure != nil {
			why = ways[0].failure.Error()
		} else if len(ways) > 0 {
			why = "it is being set up"
		}
		notes = append(notes, n.name+": "+why)
	}
	return strings.Join(notes, "; ")
}
