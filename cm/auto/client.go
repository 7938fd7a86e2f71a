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
	"sync/atomic"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/internal/link"
)

// client is a link's [link.Session] on the side that has dialled. One goroutine at a time uses it. This
// file has the ways that it knows, attach.go how it tries one, and steer.go when.
type client struct {
	*carrier
	secret    secret
	linkTLS   linkTLS // nil without TLS
	attempts  uint32
	paths     Paths  // that both sides allow
	socket    string // the listener's, for shared memory
	namespace string // of that

	ways    []*way // the best first
	current *way
	moving  atomic.Bool      // an attempt at a better way is under way
	since   time.Time        // when it got the current one
	lanes   int              // how many ways there are of the best kind
	absent  map[Paths]string // why there is no way of a kind
}

func (c *carrier) newClient(answer details, from netip.Addr, tcp *net.TCPConn, lane int) (*client, error) {
	secret, ok := parseSecret(answer.Secret)
	if !ok {
		return nil, errDamagedHello
	}
	o := answer.Offers
	s := &client{carrier: c, secret: secret, paths: c.Paths & answer.Paths, socket: o.SharedMemory, namespace: o.Namespace, since: time.Now()}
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
	dialled := &way{path: TCP, remote: addrPort(tcp.RemoteAddr()), local: from, zone: tcp.RemoteAddr().(*net.TCPAddr).Zone, proven: true}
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
	return nil, link.Path{}, fmt.Errorf("%w: no path that Driver.Paths allows reaches it: %+.500q", cm.ErrUnreachable, s.note())
}

// waysOf returns those of some kinds. The ones that rest come last, in the order in which they failed.
func (s *client) waysOf(paths Paths) []*way {
	var fresh, resting []*way
	for _, w := range s.ways {
		switch {
		case w.path&paths == 0:
		case w.restLeft() > 0:
			resting = append(resting, w)
		default:
			fresh = append(fresh, w)
		}
	}
	slices.SortStableFunc(resting, func(a, b *way) int { return a.failedAt.Compare(b.failedAt) })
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
