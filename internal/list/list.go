// Package list is a doubly linked list whose nodes are embedded in their
// values, so that joining and leaving a list allocates nothing.
package list

// Node links one value into at most one list.
type Node[T any] struct {
	value      *T // nil while the node is in no list
	prev, next *Node[T]
}

// Linked reports whether n is in a list.
func (n *Node[T]) Linked() bool { return n.value != nil }

// Next returns the value behind n's, or nil.
func (n *Node[T]) Next() *T { return n.next.get() }

// Prev returns the value before n's, or nil.
func (n *Node[T]) Prev() *T { return n.prev.get() }

func (n *Node[T]) get() *T {
	if n == nil {
		return nil
	}
	return n.value
}

// List is empty at its zero value. It is not safe for concurrent use.
type List[T any] struct {
	head, tail *Node[T]
	len        int
}

// Len returns the number of values.
func (l *List[T]) Len() int { return l.len }

// Front returns the first value, or nil.
func (l *List[T]) Front() *T { return l.head.get() }

// Back returns the last value, or nil.
func (l *List[T]) Back() *T { return l.tail.get() }

// PushBack links v in last, through its unlinked node n.
func (l *List[T]) PushBack(n *Node[T], v *T) { l.link(n, v, l.tail, nil) }

// PushFront links v in first, through its unlinked node n.
func (l *List[T]) PushFront(n *Node[T], v *T) { l.link(n, v, nil, l.head) }

func (l *List[T]) link(n *Node[T], v *T, prev, next *Node[T]) {
	n.value, n.prev, n.next = v, prev, next
	if prev == nil {
		l.head = n
	} else {
		prev.next = n
	}
	if next == nil {
		l.tail = n
	} else {
		next.prev = n
	}
	l.len++
}

// Remove unlinks n, which is in l or in no list, and reports whether it was in l.
func (l *List[T]) Remove(n *Node[T]) bool {
	if !n.Linked() {
		return false
	}
	if n.prev == nil {
		l.head = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.tail = n.prev
	} else {
		n.next.prev = n.prev
	}
	*n = Node[T]{}
	l.len--
	return true
}

// Values returns a copy of the values, in order.
func (l *List[T]) Values() []*T {
	values := make([]*T, 0, l.len)
	for n := l.head; n != nil; n = n.next {
		values = append(values, n.value)
	}
	return values
}
