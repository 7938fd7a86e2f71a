package link

import (
	"errors"
	"fmt"

	"github.com/wv/wv/cm"
)

// PathKind orders paths from the worst to the best.
type PathKind uint8

// The kinds. The zero value is none.
const (
	PathTCP PathKind = iota + 1
	PathRDMA
	PathSharedMemory
)

// Path is the way that a wire takes.
type Path struct {
	Kind PathKind
	Name string // such as "rdma:mlx5_0"
}

// pathState is what a link shows of its path.
type pathState struct {
	path    Path
	note    string // why no better one is in use
	noteDue bool   // the peer is yet to be told
	lost    error  // why the last wire was given up, or nil if for a better one
}

// notePath counts and reports a new wire, or with the zero value the link's end.
func (l *link) notePath(to Path) {
	t, from := l.t, l.path
	l.path = to
	t.onPath[from.Kind].Add(-1)
	t.onPath[to.Kind].Add(1)
	if from.Kind == 0 || to.Kind == 0 {
		return
	}
	t.pathChanges.Add(1)
	down := to.Kind < from.Kind
	if down {
		t.stepsDown.Add(1)
	}
	if t.pathChanged != nil {
		t.pathChanged(cm.PathChange{Local: l.local, Remote: l.remote, From: from.Name, To: to.Name, Down: down, Cause: causeOfChange(from, to, l.lost)})
	}
	l.lost = nil
}

// causeOfChange explains the loss of a wire once another has followed it. A peer that has closed the old one has
// then not gone. On the way up it has only been the first to move, which is no failure.
func causeOfChange(from, to Path, lost error) error {
	switch {
	case !errors.Is(lost, ErrPeerGone) && !errors.Is(lost, ErrLeft):
		return lost
	case to.Kind > from.Kind:
		return nil
	}
	return errWireClosed
}

var errWireClosed = fmt.Errorf("%w: the wire was closed or reset from its other end", cm.ErrDisconnected)
