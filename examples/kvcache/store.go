package main

import (
	"container/list"
	"errors"
	"sync"
)

var errBusy = errors.New("calls are using all the slots")

// store shares out an arena in equal slots, one for each value. It never touches their bytes.
type store struct {
	slotSize uint64

	mu     sync.Mutex
	free   []int // the offsets of the slots that nothing refers to
	index  map[string]*value
	recent list.List // of the values in index, least recently used first
}

// value does not change once it is published. A later put gets another slot.
type value struct {
	key       string
	low, high int // in the arena
	refs      int // the calls that use it, and the index
	place     *list.Element
}

func newStore(slots, slotSize int) *store {
	s := &store{slotSize: uint64(slotSize), index: map[string]*value{}}
	for i := range slots {
		s.free = append(s.free, i*slotSize)
	}
	return s
}

// acquire returns the value to get, or a new one to put, which the caller releases. The error is a
// Status, or errBusy.
func (s *store) acquire(r request) (*value, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.op == opPut {
		return s.reserve(r)
	}
	v := s.index[r.key]
	switch {
	case v == nil:
		return nil, ErrNotFound
	case uint64(v.high-v.low) > r.buffer.Len:
		return nil, ErrNoRoom
	}
	v.refs++
	s.recent.MoveToBack(v.place)
	return v, nil
}

func (s *store) reserve(r request) (*value, error) {
	if r.buffer.Len == 0 || r.buffer.Len > s.slotSize {
		return nil, ErrSize
	}
	for e := s.recent.Front(); e != nil && len(s.free) == 0; {
		v := e.Value.(*value)
		e = e.Next()
		if v.refs == 1 {
			s.evict(v)
		}
	}
	if len(s.free) == 0 {
		return nil, errBusy
	}
	low := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	return &value{key: r.key, low: low, high: low + int(r.buffer.Len), refs: 1}, nil
}

// publish has a new value replace any other with its key.
func (s *store) publish(v *value) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.index[v.key]; old != nil {
		s.evict(old)
	}
	v.refs++
	s.index[v.key], v.place = v, s.recent.PushBack(v)
}

func (s *store) release(v *value) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unref(v)
}

func (s *store) evict(v *value) {
	delete(s.index, v.key)
	s.recent.Remove(v.place)
	s.unref(v)
}

func (s *store) unref(v *value) {
	v.refs--
	if v.refs == 0 {
		s.free = append(s.free, v.low)
	}
}
