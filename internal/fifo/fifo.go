// Package fifo is a growable ring buffer.
package fifo

// Queue is empty at its zero value. It is not safe for concurrent use.
type Queue[T any] struct {
	ring      []T // its length is zero or a power of two
	head, len int32
}

// Len returns the number of values.
func (q *Queue[T]) Len() int { return int(q.len) }

// At returns the place of the i'th oldest value, valid until the next Push.
func (q *Queue[T]) At(i int) *T { return &q.ring[(int(q.head)+i)&(len(q.ring)-1)] }

// Push adds v as the newest value.
func (q *Queue[T]) Push(v T) {
	if q.Len() == len(q.ring) {
		ring := make([]T, max(1, 2*len(q.ring)))
		n := copy(ring, q.ring[q.head:])
		copy(ring[n:], q.ring[:q.head])
		q.ring, q.head = ring, 0
	}
	*q.At(q.Len()) = v
	q.len++
}

// Pop removes and returns the oldest value. The queue must not be empty.
func (q *Queue[T]) Pop() T {
	var zero T
	v := q.ring[q.head]
	q.ring[q.head] = zero
	q.head = (q.head + 1) & int32(len(q.ring)-1)
	q.len--
	return v
}

// Trim lets go of a large ring if the queue is empty, so that a burst leaves no memory behind.
func (q *Queue[T]) Trim() {
	if q.len == 0 && len(q.ring) > 32 {
		*q = Queue[T]{}
	}
}
