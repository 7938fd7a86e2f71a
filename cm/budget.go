package cm

import "sync/atomic"

// DefaultBudget is the limit of a provider that is given none.
const DefaultBudget = 1 << 30

// Budget bounds the memory that a provider keeps for its peers: messages that wait for a receive or
// a pool's buffer, unread streams, and copies kept for sending. Nothing is dropped at the bound.
// A transport instead takes in no more than the peer's [Account] has room for, apart from what goes
// straight to the user's memory.
//
// Its methods, and those of its accounts, are safe for concurrent use and take no lock.
type Budget struct {
	limit          int64
	held, promised atomic.Int64
}

// NewBudget returns a budget of that many bytes.
func NewBudget(limit int64) *Budget { return &Budget{limit: limit} }

// Limit returns the bound.
func (b *Budget) Limit() int64 { return b.limit }

// Held returns the bytes of memory that are in use.
func (b *Budget) Held() int64 { return b.held.Load() }

// Promised returns the bytes that peers may still send without asking.
func (b *Budget) Promised() int64 { return b.promised.Load() }

// NewAccount returns a further peer's account, which needs no closing. If b is nil, the account has a
// default budget to itself.
func (b *Budget) NewAccount() *Account {
	if b == nil {
		b = NewBudget(DefaultBudget)
	}
	return &Account{budget: b}
}

// Account is one peer's part of a budget.
type Account struct {
	budget *Budget
	used   atomic.Int64 // held and promised
}

// Budget returns the budget that it is part of.
func (a *Account) Budget() *Budget { return a.budget }

// Hold counts in memory, or with a negative size counts it out. It does nothing if a is nil.
func (a *Account) Hold(size int) {
	if a != nil {
		a.used.Add(int64(size))
		a.budget.held.Add(int64(size))
	}
}

// Promise is like Hold for bytes that the peer is allowed to send, so that there is room when they come.
func (a *Account) Promise(size int) {
	a.used.Add(int64(size))
	a.budget.promised.Add(int64(size))
}

// Used returns what is held for the peer and promised to it.
func (a *Account) Used() int64 { return a.used.Load() }

// Room returns how much more the peer may have, which is not positive if it must wait. It may have as
// much as is left for the others. So one peer gets at most half, and those that hold most wait first.
// If a is nil, there is no bound.
func (a *Account) Room() int64 {
	if a == nil {
		return DefaultBudget
	}
	b := a.budget
	return (b.limit - b.Held() - b.Promised() - a.Used()) / 2
}
