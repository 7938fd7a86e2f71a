//go:build !race

package ring

import "golang.org/x/sys/cpu"

// minStringMove is the length from which a string move repays its start-up time.
const minStringMove = 4096

// copyOut is copy, into memory that the peer has just read. A string move need not
// fetch the lines that it overwrites from the peer's cache. Go's copy uses none on
// AMD processors, and is then several times slower between distant cores.
func copyOut(dst, src []byte) int {
	n := min(len(dst), len(src))
	if n < minStringMove || !cpu.X86.HasERMS {
		return copy(dst, src)
	}
	moveString(&dst[0], &src[0], n)
	return n
}

//go:noescape
func moveString(dst, src *byte, n int)
