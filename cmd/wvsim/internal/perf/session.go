package perf

import (
	"context"
	"errors"
	"io"
	"net"

	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/endpoint/rdmanet"
	"github.com/wv/wv/internal/hostport"
	"github.com/wv/wv/internal/meter"
	"github.com/wv/wv/irp"
)

// These count towards [MaxMemory] besides a test's buffers. They are generous, and so also
// bound the number of tests, connections and receives.
const (
	sessionCost  = 16 << 20
	endpointCost = 32 << 10
	netConnCost  = 512 << 10
	bufferCost   = 512
)

// streamMemory bounds the buffers that wait for one stream, where messages can wait instead.
const streamMemory = 4 << 20

var errClientLeft = errors.New("the client has left")

// listener is a net.Listener in a test of Conn, and otherwise an *endpoint.Listener.
type listener interface {
	io.Closer
	Addr() net.Addr
}

// session is the server's side of one test.
type session struct {
	Test
	provider *endpoint.Provider
	buffers  int // of Size bytes, for each connection
	credits  uint32

	listener listener
	memory   []byte        // the buffers, unless a pool or a net.Conn has them
	shared   *poolReceiver // nil unless the test is pooled
	receipts []byte        // room for one on each connection

	endpoints []*endpoint.Endpoint
	closers   []io.Closer
}

func newSession(p *endpoint.Provider, t Test) *session {
	s := &session{Test: t, provider: p}
	switch limits := p.Limits(); {
	case t.Op != Send:
		s.buffers = 1
	case !t.Stream:
		s.buffers = 2 // One is posted while the other is sent back.
	case limits.EarlyMessages:
		s.buffers = min(t.Window(), max(streamMemory/t.Size, 2))
	case t.Batched:
		s.buffers, s.credits = t.Window(), uint32(t.Window())
	default:
		s.buffers = min(t.Window(), limits.QueueDepth)
		s.credits = uint32(s.buffers)
	}
	return s
}

// cost returns the session's share of [MaxMemory].
func (s *session) cost() int64 {
	each := int64(endpointCost)
	if s.Op == Conn {
		each += netConnCost
	}
	return sessionCost + int64(s.Connections)*each + int64(s.allBuffers())*int64(s.Size+bufferCost)
}

func (s *session) allBuffers() int {
	if s.pooled() {
		return poolSize(s.Connections, s.buffers)
	}
	return s.Connections * s.buffers
}

// open allocates the memory, and listens at addr.
func (s *session) open(addr string) (offer, error) {
	memory, err := s.allocate()
	if err != nil {
		return offer{}, err
	}
	if s.Op == Conn {
		s.listener, err = rdmanet.Listen(s.provider, addr)
	} else {
		s.listener, err = s.provider.Listen(addr)
	}
	if err != nil {
		return offer{}, err
	}
	s.closers = append(s.closers, s.listener)
	_, port, err := hostport.Split(s.listener.Addr().String())
	return offer{port, s.credits, memory}, err
}

// allocate returns the memory that the client may reach, if there is any.
func (s *session) allocate() (remote cm.Remote, err error) {
	switch s.Op {
	case Write:
		_, remote, err = s.alloc(s.allBuffers()*s.Size, cm.RemoteRead|cm.RemoteWrite)
	case Read:
		s.memory, remote, err = s.alloc(s.allBuffers()*s.Size, cm.RemoteRead)
		for i := range len(s.memory) / s.Size {
			meter.Fill(part(s.memory, i, s.Size), i)
		}
	case Send:
		err = s.allocateReceives()
	}
	return remote, err
}

func (s *session) allocateReceives() (err error) {
	s.receipts, _, err = s.alloc(s.Connections*meter.ReceiptSize, cm.Local)
	if err != nil {
		return err
	}
	if !s.Batched {
		s.memory, _, err = s.alloc(s.allBuffers()*s.Size, cm.Local)
		return err
	}
	pool, err := s.provider.NewRecvPool(s.allBuffers(), s.Size)
	if err != nil {
		return err
	}
	s.shared, s.closers = &poolReceiver{pool, s.Stream, map[*endpoint.Endpoint]*sender{}}, append(s.closers, pool)
	return nil
}

func (s *session) alloc(n int, access cm.Access) ([]byte, cm.Remote, error) {
	region, err := s.provider.Alloc(n, access)
	if err != nil {
		return nil, cm.Remote{}, err
	}
	s.closers = append(s.closers, region)
	return region.Bytes(), region.Remote(), nil
}

// run serves until ctx ends, the client has left or one of its connections ends.
func (s *session) run(ctx context.Context, left *irp.Request) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return errors.Join(errClientLeft, left.Wait(ctx)) })
	accept := s.acceptEndpoints
	if s.Op == Conn {
		accept = s.acceptConns
	}
	if err := accept(ctx, group); err != nil {
		cancel()
	}
	<-ctx.Done()
	s.release()
	_ = group.Wait() // Every loop ends with an error, and the client reports those that matter.
}

func (s *session) acceptConns(ctx context.Context, group *errgroup.Group) error {
	group.Go(func() error {
		<-ctx.Done()
		return s.listener.Close()
	})
	for range s.Connections {
		conn, err := s.listener.(net.Listener).Accept()
		if err != nil {
			return err
		}
		s.closers = append(s.closers, conn)
		group.Go(func() error { return s.conns().Serve(conn, conn) })
	}
	return s.listener.Close()
}

// acceptEndpoints starts the loops once all the connections are made. Writes and Reads need none.
func (s *session) acceptEndpoints(ctx context.Context, group *errgroup.Group) error {
	var loops []func() error
	if s.shared != nil {
		loops = append(loops, s.shared.run)
	}
	for i := range s.Connections {
		ep, err := s.listener.(*endpoint.Listener).GetRequest(ctx)
		if err != nil {
			return err
		}
		s.endpoints = append(s.endpoints, ep)
		switch {
		case s.shared != nil:
			if err := s.shared.add(s.newSink(i)); err != nil {
				return err
			}
		case s.Op == Send:
			loops = append(loops, s.newReceiver(i).run)
		}
		if err := ep.Accept(cm.Params{}).Wait(ctx); err != nil {
			return err
		}
	}
	for _, loop := range loops {
		group.Go(loop)
	}
	return s.listener.Close()
}

// release ends the loops, by closing all that the session has made. It may be called again.
func (s *session) release() {
	for _, ep := range s.endpoints {
		ep.Free()
	}
	for _, c := range s.closers {
		_ = c.Close() // Nobody is left to tell.
	}
	s.endpoints, s.closers = nil, nil
}
