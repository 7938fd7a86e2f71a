// Package mapper divides a shared segment into slabs, in the four steps of LLVM
// ORC's memory mappers: reserve, initialise, deinitialise and release.
//
// Each side of the segment has a [Reservation] of its own. One side picks slabs with
// Allocate and tells the other, which calls Initialize. No step talks to the peer,
// so teardown is the same whether or not that is alive.
package mapper

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/wv/wv/internal/guard"
)

// Memory is an attached segment.
type Memory interface {
	// Body returns the bytes to divide.
	Body() []byte
	// Detach ends the attachment.
	Detach() error
}

// Errors of Allocate and Initialize.
var (
	ErrFull     = errors.New("every slab is in use")
	ErrReleased = errors.New("the reservation is released")
)

// Action is one step of a slab's clean-up. It runs once, with the memory still
// attached and no lock held. It must not call Release.
type Action func() error

// Reservation is one side's record of the slabs in use, each of which has an owner
// of type T. It is safe for concurrent use.
type Reservation[T any] struct {
	body     []byte
	slabSize int
	release  func() error
	cleaning sync.WaitGroup // slabs that are off the list, and whose actions still run

	mu       sync.Mutex
	slabs    map[int]*Slab[T] // the list: those initialised, by index
	free     []int            // Allocate's, newest last so that it stays on warm pages
	extent   int              // Allocate has never used an index from here on
	released bool
}

// Slab is one initialised part of a reservation.
type Slab[T any] struct {
	reservation *Reservation[T]
	index       int
	owner       *T
	actions     []Action
	allocated   bool // by this side
}

// Reserve takes m over, and divides it into slabs of slabSize bytes.
func Reserve[T any](m Memory, slabSize int) *Reservation[T] {
	r := &Reservation[T]{body: m.Body(), slabSize: slabSize, slabs: make(map[int]*Slab[T])}
	r.release = sync.OnceValue(func() error {
		err := r.deinitializeAll()
		return errors.Join(err, m.Detach())
	})
	return r
}

// Cap returns how many slabs there is room for.
func (r *Reservation[T]) Cap() int { return len(r.body) / r.slabSize }

// Allocate initialises a free slab, and zeroes it. That fails if the system has no page for it.
func (r *Reservation[T]) Allocate(owner *T, actions ...Action) (*Slab[T], error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	index, last := r.extent, len(r.free)-1
	switch {
	case r.released:
		return nil, ErrReleased
	case last >= 0:
		index = r.free[last]
	case index == r.Cap():
		return nil, ErrFull
	}
	if err := guard.Do(func() { clear(r.body[index*r.slabSize:][:r.slabSize]) }); err != nil {
		return nil, err
	}
	if last >= 0 {
		r.free = r.free[:last]
	} else {
		r.extent++
	}
	s := r.add(index, owner, actions)
	s.allocated = true
	return s, nil
}

// Initialize records the slab that the peer has allocated. The index is checked.
func (r *Reservation[T]) Initialize(index int, owner *T, actions ...Action) (*Slab[T], error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.released:
		return nil, ErrReleased
	case index < 0 || index >= r.Cap():
		return nil, fmt.Errorf("slab %d is outside the reservation", index)
	case r.slabs[index] != nil:
		return nil, fmt.Errorf("slab %d is in use", index)
	}
	return r.add(index, owner, actions), nil
}

func (r *Reservation[T]) add(index int, owner *T, actions []Action) *Slab[T] {
	s := &Slab[T]{reservation: r, index: index, owner: owner, actions: actions}
	r.slabs[index] = s
	return s
}

// Find returns the initialised slab with that index, or nil.
func (r *Reservation[T]) Find(index int) *Slab[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.slabs[index]
}

// Release deinitialises the remaining slabs, detaches the memory and joins their
// errors. It leaves the bytes as they are, for a peer that has yet to read them.
// Further calls wait for the first and return its result.
func (r *Reservation[T]) Release() error { return r.release() }

func (r *Reservation[T]) deinitializeAll() error {
	r.mu.Lock()
	r.released = true
	remaining := slices.Collect(maps.Values(r.slabs))
	r.mu.Unlock()
	errs := make([]error, len(remaining))
	for i, s := range remaining {
		errs[i] = s.Deinitialize()
	}
	r.cleaning.Wait()
	return errors.Join(errs...)
}

// Index returns the number by which both sides know the slab.
func (s *Slab[T]) Index() int { return s.index }

// Owner returns what the slab was initialised for.
func (s *Slab[T]) Owner() *T { return s.owner }

// Bytes returns the slab's memory, which is valid until its actions have run.
func (s *Slab[T]) Bytes() []byte {
	size := s.reservation.slabSize
	return s.reservation.body[s.index*size:][:size:size]
}

// Deinitialize takes the slab off its reservation's list, runs its actions, last
// first, and joins their errors. Only then can Allocate reuse it, so the caller
// must know that the peer is done with it. Further calls do nothing.
func (s *Slab[T]) Deinitialize() (err error) {
	r := s.reservation
	r.mu.Lock()
	if r.slabs[s.index] != s {
		r.mu.Unlock()
		return nil
	}
	delete(r.slabs, s.index)
	r.cleaning.Add(1)
	defer r.cleaning.Done()
	r.mu.Unlock()

	for _, action := range slices.Backward(s.actions) {
		err = errors.Join(err, action())
	}
	if s.allocated {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.free = append(r.free, s.index)
	}
	return err
}
