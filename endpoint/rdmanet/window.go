package rdmanet

import (
	"cmp"
	"fmt"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/endpoint"
)

const (
	minWindow, defaultWindow = 64 << 10, 4 << 20
	// maxUnread is how much a side holds for Read before it stops the peer, unless its window is larger.
	maxUnread = 256 << 10
)

// checkSettings returns the value of a MaxWindow. It refuses a transport that might lose a frame
// for want of a receive.
func checkSettings(p *endpoint.Provider, maxWindow int) (int, error) {
	switch limits := p.Limits(); {
	case maxWindow != 0 && maxWindow < minWindow:
		return 0, fmt.Errorf("the setting MaxWindow is %d, want at least %d, or 0 for the default", maxWindow, minWindow)
	case limits.QueueDepth < minDepth && !limits.EarlyMessages:
		return 0, fmt.Errorf("%w: the transport's QueueDepth is %d, and rdmanet needs %d", cm.ErrLimit, limits.QueueDepth, minDepth)
	}
	return cmp.Or(maxWindow, defaultWindow), nil
}

// window says which receives to keep posted. It grows while it is what holds the stream back:
// the sender runs out of credits, and the reader runs out of bytes.
type window struct {
	mostBytes, mostDepth int

	depth  int
	large  bool
	waited bool // a Read has, since the window last grew
}

func newWindow(bytes int, limits cm.Limits) window {
	return window{mostBytes: bytes, mostDepth: min(max(limits.QueueDepth, minDepth), maxDepth), depth: minDepth}
}

// starved follows a frame of n bytes that has the flag.
func (w *window) starved(n int) {
	switch {
	case !w.waited:
	case !w.large && n == smallFrame:
		w.large = true
	default:
		w.depth = min(2*w.depth, w.mostDepth)
	}
	w.waited = false
	w.depth = min(w.depth, max(w.mostBytes/w.frameSize(), minDepth))
}

func (w *window) frameSize() int {
	if w.large {
		return largeFrame
	}
	return smallFrame
}

func (w *window) bytes() int { return min(w.depth*w.frameSize(), w.mostBytes) }

// mostLarge is how many of the receives may be large.
func (w *window) mostLarge() int {
	if w.large {
		return w.bytes() / largeFrame
	}
	return 0
}

// low is how few credits the peer has left when it is sent more.
func (w *window) low() int { return w.depth / 2 }

// unread returns the inbox's limit, which a burst of one window should not reach.
func (w *window) unread() int { return max(w.bytes(), min(maxUnread, w.mostBytes)) }

func (w *window) reset() { w.depth, w.large = minDepth, false }
