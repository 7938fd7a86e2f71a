package stress

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint/rdmanet"
)

// streamShare is how many other rounds there are for each with streams.
const streamShare = 5

// streamRound is a round whose connections are those of package rdmanet.
type streamRound struct {
	*round
	dialers []*streamEnd
}

func (s Stress) runStreams(number uint64, counts *Counts) error {
	r := &streamRound{round: s.newRound(fmt.Sprint("stream round ", number), s.Seed, ^number, counts)}
	r.watch(r.run)
	return r.verdict()
}

func (r *streamRound) run() {
	r.withProviders(r.play)
	for _, e := range r.dialers {
		e.audit()
		e.peer.audit()
	}
}

func (r *streamRound) play(faults []fault) {
	config := rdmanet.ListenConfig{MaxWindow: pick(r.rng, 0, 64<<10)}
	listener, err := config.Listen(r.server.Provider, r.Listen)
	if !r.Check(err) {
		return
	}
	for i := range 1 + r.rng.IntN(4) {
		dialer, acceptor := r.newEnd(&r.client, "client", i), r.newEnd(&r.server, "server", i)
		dialer.peer, acceptor.peer = acceptor, dialer
		r.dialers = append(r.dialers, dialer)
	}

	var accepting, dialing sync.WaitGroup
	unlistened := make(chan struct{})
	accepting.Go(func() {
		defer close(unlistened)
		r.accept(listener)
	})
	for i, e := range r.dialers {
		dialing.Go(func() { r.dial(e, i, listener.Addr().String(), unlistened) })
	}
	if r.faulty {
		r.inject(faults)
		defer time.AfterFunc(20*time.Millisecond, r.stop).Stop()
	}
	dialing.Wait()
	if r.cuts != nil { // The streams have only begun.
		sleep(r.ctx, time.Duration(r.rng.Int64N(int64(10*time.Millisecond))))
		r.cuts.stop()
	}
	r.Check(listener.Close())
	accepting.Wait()
	r.running.Wait()
	for _, e := range r.dialers {
		e.awaitLingering()
		e.peer.awaitLingering()
	}
}

// dial returns once the server has the connection too, since closing the listener would end it.
func (r *streamRound) dial(e *streamEnd, i int, addr string, unlistened <-chan struct{}) {
	dialer := rdmanet.Dialer{PrivateData: r.greeting(i), MaxWindow: pick(e.rng, 0, 64<<10)}
	conn, err := dialer.Dial(r.ctx, r.client.Provider, addr)
	if err != nil {
		if shallow := errors.Is(err, cm.ErrLimit) && !r.client.Limits().EarlyMessages; !shallow && !r.disturbed() {
			e.fail("failed for no reason: %w", err)
		}
		return
	}
	r.counts.Connections.Add(1)
	r.counts.streams.Add(1)
	e.start(conn)
	select {
	case <-e.peer.started:
	case <-unlistened:
	case <-r.ctx.Done():
	}
}

func (r *streamRound) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		if i, ok := r.numberOf(conn.(*rdmanet.Conn).PrivateData(), len(r.dialers)); ok && r.dialers[i].peer.conn == nil {
			r.dialers[i].peer.start(conn)
		} else {
			_ = conn.Close() // a stranger's request, or a repeated one
		}
	}
}

// disturbed reports whether a connection may have broken.
func (r *streamRound) disturbed() bool {
	return r.faulty || r.client.closedEarly.Load() || r.server.closedEarly.Load()
}

// audit judges the stream that e has written. It runs when the providers are closed.
func (e *streamEnd) audit() {
	to := e.peer
	if e.conn == nil || to.conn == nil {
		return
	}
	limits := e.host.Limits()
	story := fmt.Sprintf("%d bytes were written and %d read, the end gave %v, and Read gave %v", e.written, to.read, e.endErr, to.readErr)
	eof := to.readErr == io.EOF //nolint:errorlint // it is never wrapped
	gaveUp := errors.Is(to.readErr, net.ErrClosed)
	// The promise is to a peer that goes on reading, which a dead process does not. Its death may look
	// like a Close, and what a peer leaves unread when it closes is no loss.
	promised := e.endErr == nil && !e.host.closing.Told && !limits.MayLoseLastSends && !to.host.killed
	switch {
	case errors.Is(to.readErr, io.EOF) && (!eof || e.cut || to.read != e.written):
		e.fail("a cut stream ended with io.EOF: %s", story)
	case eof, gaveUp:
	case !errors.Is(to.readErr, io.ErrUnexpectedEOF) || !errors.Is(to.readErr, syscall.ECONNRESET) || !errors.Is(to.readErr, cm.ErrDisconnected):
		e.fail("a cut stream has the wrong error: %s", story)
	case promised && to.read < e.written:
		e.fail("a stream's silent loss: %s", story)
	case !e.round.disturbed() && !limits.MayLoseLastSends:
		e.fail("a stream was cut for no reason: %s", story)
	}
	if e.writeErr != nil && !e.round.disturbed() && e.ending == halfClose && to.ending == halfClose {
		e.fail("failed for no reason: %w", e.writeErr)
	}
}
