package regpool

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// overlaps gives the i-th of n spans for each pattern. All lie in the addresses
// from 0 to 4n.
var overlaps = map[string]func(i, n uintptr) span{
	"disjoint":   func(i, _ uintptr) span { return span{2 * i, 2*i + 1} },
	"staggered":  func(i, n uintptr) span { return span{i, i + 2*n} },
	"descending": func(i, n uintptr) span { return span{n - i, 3*n - i} },
	"shrinking":  func(i, n uintptr) span { return span{i, 3*n - i} },
	"growing":    func(i, n uintptr) span { return span{n - i, 2*n + i} },
	"identical":  func(_, n uintptr) span { return span{n, 2 * n} },
	"same start": func(i, _ uintptr) span { return span{0, i + 1} },
	"many sizes": func(i, n uintptr) span { return span{i, i + 1 + n>>(i%16)} },
}

func TestIndexAgreesWithALinearSearch(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		addresses := 4 << (seed % 10) // Few addresses make many spans equal.
		someSpan := func() span {
			start := uintptr(random.IntN(addresses))
			return span{start, start + 1 + uintptr(random.IntN(1+addresses>>random.IntN(8)))}
		}
		var x index
		var all []*entry
		for range 2000 {
			if i := random.IntN(100); i < len(all) {
				x.remove(all[i])
				all = slices.Delete(all, i, i+1)
			} else {
				e := new(entry)
				x.add(e, someSpan(), nil)
				all = append(all, e)
			}
			s := someSpan()
			covers := func(e *entry) bool { return e.start <= s.start && s.end <= e.end }
			found := x.find(s)
			require.Equal(t, slices.ContainsFunc(all, covers), found != nil, "seed %d", seed)
			require.True(t, found == nil || covers(found) && slices.Contains(all, found), "seed %d", seed)
		}
		for _, e := range all {
			x.remove(e)
			require.Zero(t, *e)
		}
		require.Nil(t, x.root)
	}
}

func height(e *entry) int {
	if e == nil {
		return 0
	}
	return 1 + max(height(e.left), height(e.right))
}

// Each operation follows one path, so the height bounds its steps.
func TestIndexStaysShallow(t *testing.T) {
	const n = 10_000
	most := 3 * bits.Len(n)
	for name, nth := range overlaps {
		t.Run(name, func(t *testing.T) {
			var x index
			entries := make([]entry, n)
			for i := range entries {
				x.add(&entries[i], nth(uintptr(i), n), nil)
			}
			require.LessOrEqual(t, height(x.root), most)

			random := rand.New(rand.NewPCG(1, 2))
			for range 5 * n {
				e := &entries[random.IntN(n)]
				x.remove(e)
				x.add(e, nth(uintptr(random.IntN(n)), n), nil)
			}
			assert.LessOrEqual(t, height(x.root), most)
		})
	}
}

func BenchmarkIndexFind(b *testing.B) {
	for _, n := range []uintptr{1, 1 << 10, 1 << 20} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			var x index
			nth := overlaps["disjoint"]
			for i := range n {
				x.add(new(entry), nth(i, n), nil)
			}
			for i := uintptr(0); b.Loop(); i += 7919 {
				x.find(nth(i%n, n))
			}
		})
	}
}
