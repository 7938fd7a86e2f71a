package regpool

import (
	"math/bits"
	"slices"
	"unsafe"
)

// span is a range of addresses. Registered memory is on the heap or mapped, and so
// does not move.
type span struct{ start, end uintptr }

func spanOf(b []byte) span {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return span{start, start + uintptr(len(b))}
}

// class returns the least k for which the span is shorter than 2^k.
func (s span) class() int { return bits.Len(uint(s.end - s.start)) }

// cell is the 2^class bytes from address n<<class.
type cell struct {
	class int
	n     uintptr
}

func (s span) cell() cell { return cell{s.class(), s.start >> s.class()} }

// index finds a region that covers a span, however regions overlap. A region is
// filed in the cell of its own size class where it starts, and so reaches at most
// into the next. A lookup reads two cells for each class in use.
type index struct {
	cells   map[cell][]*Region
	inClass [bits.UintSize + 1]int
}

func newIndex() index { return index{cells: make(map[cell][]*Region)} }

func (x *index) add(r *Region) {
	c := r.span.cell()
	r.place = len(x.cells[c])
	x.cells[c] = append(x.cells[c], r)
	x.inClass[c.class]++
}

func (x *index) remove(r *Region) {
	c := r.span.cell()
	regions := x.cells[c]
	last := len(regions) - 1
	regions[r.place], regions[last].place = regions[last], r.place
	x.cells[c] = slices.Delete(regions, last, last+1)
	if last == 0 {
		delete(x.cells, c)
	}
	x.inClass[c.class]--
}

func (x *index) find(s span) *Region {
	for class := s.class(); class < len(x.inClass); class++ {
		if x.inClass[class] == 0 {
			continue
		}
		for back := range uintptr(2) {
			for _, r := range x.cells[cell{class, s.start>>class - back}] {
				if r.span.start <= s.start && s.end <= r.span.end {
					return r
				}
			}
		}
	}
	return nil
}
