// Package inbox holds the bytes of a stream between their arrival and their Read.
package inbox

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/internal/chunks"
	"github.com/wv/wv/internal/guard"
)

// Feeder is what fills an inbox, as its reader sees it. No lock of the inbox is held in a call.
type Feeder interface {
	// Await makes progress until the inbox is Ready or ctx ends.
	Await(ctx context.Context)
	// Resume says that the inbox has room again, or a reader that waits.
	Resume()
}

// Inbox takes a stream's bytes as they arrive. They go straight to the buffer of a Read that
// waits, and are otherwise held, also beyond the end of the connection. There is one reader at a
// time. The feeder may call it with any lock held.
type Inbox struct {
	Feeder Feeder

	ready atomic.Bool // there are bytes, or an end; set with mu held

	mu      sync.Mutex // no other lock is taken with it held
	limit   int
	lent    []byte // the buffer of the Read that waits
	filled  int
	wanted  int          // how much that reader can take
	held    chunks.Queue // behind those in lent
	account *cm.Account
	missed  bool // the feeder has found no reader waiting
	full    bool // the feeder has been told so
	end     error
	closed  bool
	woken   sync.Cond

	pieces, bytes int64 // all that Put has taken
}

// Init comes before any other call.
func (in *Inbox) Init() { in.woken.L = &in.mu }

// SetLimit sets how many held bytes make the inbox full.
func (in *Inbox) SetLimit(n int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.limit = n
}

// Charge has the inbox count its memory in that account.
func (in *Inbox) Charge(account *cm.Account) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.account = account
}

// Put takes the next bytes, even if the inbox is full, and keeps no reference to b. It fails if
// b is bad memory.
func (in *Inbox) Put(b []byte) (full bool, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed || len(b) == 0 {
		return in.full, nil
	}
	in.pieces++
	in.bytes += int64(len(b))
	if in.held.Len() == 0 && in.filled < len(in.lent) {
		n, _ := guard.Copy(in.lent[in.filled:], b) // if lent is bad, Read finds that out again
		in.filled, b = in.filled+n, b[n:]
	}
	if err := in.held.Write(b, in.account); err != nil {
		return in.full, err
	}
	in.full = in.full || in.held.Len() >= in.limit
	in.signal()
	return in.full, nil
}

// Arrived returns how many pieces Put has taken, and their bytes together.
func (in *Inbox) Arrived() (pieces, bytes int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.pieces, in.bytes
}

// Unread returns how many bytes are held.
func (in *Inbox) Unread() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.held.Len()
}

// End gives what Read returns after the bytes: io.EOF, or why the stream was cut. The first
// call counts.
func (in *Inbox) End(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.end = cmp.Or(in.end, err)
	in.signal()
}

// Err returns what End was given, or nil.
func (in *Inbox) Err() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.end
}

func (in *Inbox) signal() {
	if !in.ready.Load() {
		in.ready.Store(true)
	}
	in.woken.Signal()
}

// Ready reports whether a Read would return at once.
func (in *Inbox) Ready() bool { return in.ready.Load() }

// Sated reports whether the reader has all that it can take now, so that more would be copied twice.
func (in *Inbox) Sated() bool {
	if !in.ready.Load() {
		return false
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.end == nil && (in.held.Len() > 0 || in.filled == len(in.lent))
}

// Wanted returns how many bytes a reader waits for. After it has returned 0, the next reader that
// waits resumes the feeder.
func (in *Inbox) Wanted() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.wanted == 0 || in.ready.Load() {
		in.missed = true
		return 0
	}
	return in.wanted
}

// Sleep returns when the inbox is Ready or ctx has ended. Whoever ends ctx calls Wake, which costs each
// sleep far less than a select would.
func (in *Inbox) Sleep(ctx context.Context) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for !in.ready.Load() && ctx.Err() == nil {
		in.woken.Wait()
	}
}

// Wake has a reader that sleeps look at its context.
func (in *Inbox) Wake() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.woken.Signal()
}

// Read fills the start of b, which is not empty. If there is nothing to read, it returns what End
// was given, or the cause of ctx's end.
func (in *Inbox) Read(ctx context.Context, b []byte) (n int, err error) {
	n = in.begin(ctx, b)
	defer in.finish()
	more, err := in.held.Read(b[n:])
	n += more
	if n > 0 {
		return n, nil
	}
	return 0, cmp.Or(err, in.end, context.Cause(ctx))
}

// Next is like Read, but hands over the inbox's own memory, which the caller releases.
func (in *Inbox) Next(ctx context.Context) (*chunks.Chunk, error) {
	in.begin(ctx, nil)
	defer in.finish()
	if in.held.Len() == 0 {
		return nil, cmp.Or(in.end, context.Cause(ctx))
	}
	return in.held.Pop(), nil
}

// wantedByNext is what io.Copy would read at once.
const wantedByNext = 32 << 10

// begin waits as Read does, and returns how much of b has been filled meanwhile. It takes in.mu.
func (in *Inbox) begin(ctx context.Context, b []byte) (filled int) {
	in.mu.Lock()
	if !in.ready.Load() {
		missed := in.missed
		in.lent, in.wanted, in.missed = b, cmp.Or(len(b), wantedByNext), false
		in.mu.Unlock()
		if missed {
			in.Feeder.Resume()
		}
		in.Feeder.Await(ctx)
		in.mu.Lock()
		filled, in.lent, in.filled, in.wanted = in.filled, nil, 0, 0
	}
	return filled
}

// finish releases in.mu. Waiting for half the room lets the sender go on in batches.
func (in *Inbox) finish() {
	if in.held.Len() == 0 && in.end == nil {
		in.ready.Store(false)
	}
	resume := in.full && in.held.Len() <= in.limit/2
	in.full = in.full && !resume
	in.mu.Unlock()
	if resume {
		in.Feeder.Resume()
	}
}

// Close discards what is held, and all that comes later. Nobody reads meanwhile.
func (in *Inbox) Close() {
	in.mu.Lock()
	defer in.finish()
	in.closed = true
	in.held.Clear()
}
