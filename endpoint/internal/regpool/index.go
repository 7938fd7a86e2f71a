package regpool

import (
	"math/rand/v2"
	"unsafe"
)

// span is a range of addresses. Registered memory is on the heap or mapped, and so
// does not move.
type span struct{ start, end uintptr }

func spanOf(b []byte) span {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return span{start, start + uintptr(len(b))}
}

// index finds an entry that covers a span. Each operation follows one path down a
// balanced tree, so it takes logarithmic time however the spans overlap, and none
// allocates. The zero value is empty.
//
// The tree is a treap: a search tree by start address, and a heap by a random
// priority, which keeps it balanced.
type index struct {
	root       *entry
	serials    uint64
	priorities rand.PCG
}

// entry is a region's node in the index.
type entry struct {
	span
	ref *Ref

	left, right *entry
	maxEnd      uintptr // the greatest end in this subtree
	serial      uint64  // orders the entries that have the same start
	priority    uint64  // no less than its children's
}

// add files ref under s, through the unused entry e.
func (x *index) add(e *entry, s span, ref *Ref) {
	x.serials++
	*e = entry{span: s, ref: ref, serial: x.serials, priority: x.priorities.Uint64()}
	x.root = insert(x.root, e)
}

// remove takes out e, which is in the index.
func (x *index) remove(e *entry) {
	x.root = remove(x.root, e)
	*e = entry{} // A closed region must not keep others alive.
}

// find returns an entry that covers s, or nil.
func (x *index) find(s span) *entry {
	for e := x.root; e.reaches(s.end); {
		switch {
		case e.start > s.start:
			e = e.left
		case e.end >= s.end:
			return e
		case e.left.reaches(s.end):
			// Everything on the left starts early enough, so one of them covers s.
			e = e.left
		default:
			e = e.right
		}
	}
	return nil
}

// reaches reports whether a span in the subtree e, which may be nil, extends to end.
func (e *entry) reaches(end uintptr) bool { return e != nil && e.maxEnd >= end }

func (e *entry) before(other *entry) bool {
	return e.start < other.start || e.start == other.start && e.serial < other.serial
}

// link gives e its children, and returns e.
func (e *entry) link(left, right *entry) *entry {
	e.left, e.right, e.maxEnd = left, right, e.end
	if left != nil {
		e.maxEnd = max(e.maxEnd, left.maxEnd)
	}
	if right != nil {
		e.maxEnd = max(e.maxEnd, right.maxEnd)
	}
	return e
}

// insert returns the tree with e in it.
func insert(tree, e *entry) *entry {
	switch {
	case tree == nil || e.priority > tree.priority:
		return e.link(split(tree, e))
	case e.before(tree):
		return tree.link(insert(tree.left, e), tree.right)
	default:
		return tree.link(tree.left, insert(tree.right, e))
	}
}

// remove returns the tree without e.
func remove(tree, e *entry) *entry {
	switch {
	case tree == e:
		return join(e.left, e.right)
	case e.before(tree):
		return tree.link(remove(tree.left, e), tree.right)
	default:
		return tree.link(tree.left, remove(tree.right, e))
	}
}

// split divides the tree into the entries before e and those after it.
func split(tree, e *entry) (low, high *entry) {
	switch {
	case tree == nil:
		return nil, nil
	case e.before(tree):
		low, high = split(tree.left, e)
		return low, tree.link(high, tree.right)
	default:
		low, high = split(tree.right, e)
		return tree.link(tree.left, low), high
	}
}

// join makes one tree of two. Every entry of low is before every entry of high.
func join(low, high *entry) *entry {
	switch {
	case low == nil:
		return high
	case high == nil:
		return low
	case low.priority > high.priority:
		return low.link(low.left, join(low.right, high))
	default:
		return high.link(join(low, high.left), high.right)
	}
}
