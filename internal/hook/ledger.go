package hook

import (
	"cmp"
	"maps"
	"runtime"
	"slices"
	"sync"
)

// Ledger lists what a provider's user has been given and has not given back. A nil
// Ledger records nothing.
type Ledger struct {
	mu      sync.Mutex
	entries map[any]Entry // by the object's pointer
	made    int
}

// Entry is one object.
type Entry struct {
	Kind  string
	Stack []uintptr // where it was made
	order int
}

// Add records that the caller is handing object out.
func (l *Ledger) Add(kind string, object any) {
	if l != nil {
		l.add(kind, object)
	}
}

func (l *Ledger) add(kind string, object any) {
	stack := make([]uintptr, 24)
	stack = stack[:runtime.Callers(3, stack)]
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries == nil {
		l.entries = make(map[any]Entry)
	}
	l.made++
	l.entries[object] = Entry{Kind: kind, Stack: stack, order: l.made}
}

// Remove forgets object, if it was recorded.
func (l *Ledger) Remove(object any) {
	if l != nil {
		l.remove(object)
	}
}

func (l *Ledger) remove(object any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.entries, object)
}

// Entries returns the objects, oldest first.
func (l *Ledger) Entries() []Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(maps.Values(l.entries), func(a, b Entry) int { return cmp.Compare(a.order, b.order) })
}
