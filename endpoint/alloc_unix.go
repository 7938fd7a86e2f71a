//go:build unix

package endpoint

import (
	"errors"

	"golang.org/x/sys/unix"
)

// arenaSlack is the address space that Go may reserve beyond what it uses. It rounds
// up to arenas of 64 MiB, and takes one more to align them.
const arenaSlack = 2 * 64 << 20

// probeMemory returns an error if the Go heap could not grow by n bytes now. It maps
// them as Go would, so that every limit of the system applies, and touches none.
func probeMemory(n int) error {
	const flags = unix.MAP_PRIVATE | unix.MAP_ANON
	slack, err := unix.Mmap(-1, 0, arenaSlack, unix.PROT_NONE, flags)
	if err != nil {
		return err
	}
	memory, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, flags)
	if err == nil {
		err = unix.Munmap(memory)
	}
	return errors.Join(err, unix.Munmap(slack))
}
