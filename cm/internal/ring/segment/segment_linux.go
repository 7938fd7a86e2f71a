package segment

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// seals fix a segment's size. An access past the end of a shrunken file is a SIGBUS.
const seals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

// ErrUnsafe means that a descriptor is not a segment of the expected size.
var ErrUnsafe = errors.New("not a sealed memory segment of the agreed size")

// Segment is one attachment: a header, and a body after it. Slices of either are
// valid until Detach.
type Segment struct {
	mapping []byte // exactly what mmap returned
	header  int
	detach  func() error
}

// Create returns the descriptor of size new zero bytes, which take no memory until
// they are touched. The name is a label in /proc. The caller closes the descriptor.
func Create(name string, size int) (fd int, err error) {
	fd, err = unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, os.NewSyscallError("memfd_create", err)
	}
	err = unix.Ftruncate(fd, int64(size))
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	}
	if err != nil {
		return -1, errors.Join(fmt.Errorf("size and seal a segment: %w", err), unix.Close(fd))
	}
	return fd, nil
}

// Attach maps a segment of header+body bytes. The descriptor may be a peer's, and
// is not needed afterwards.
func Attach(fd, header, body int) (*Segment, error) {
	if !safe(fd, header+body) {
		return nil, ErrUnsafe
	}
	mapping, err := unix.Mmap(fd, 0, header+body, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	// A core dump would allocate every untouched page. Failure changes nothing else.
	_ = unix.Madvise(mapping, unix.MADV_DONTDUMP)
	s := &Segment{mapping: mapping, header: header}
	s.detach = sync.OnceValue(s.unmap)
	return s, nil
}

// safe reports whether no access within size can fault. One to hugetlbfs can,
// whatever the seals, when huge pages run out.
func safe(fd, size int) bool {
	var fs unix.Statfs_t
	var file unix.Stat_t
	have, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	return err == nil && have&seals == seals &&
		unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.TMPFS_MAGIC &&
		unix.Fstat(fd, &file) == nil && file.Size == int64(size)
}

// Header returns the bytes before the body.
func (s *Segment) Header() []byte { return s.mapping[:s.header:s.header] }

// Body returns the bytes after the header.
func (s *Segment) Body() []byte { return s.mapping[s.header:] }

// Discard gives the pages of a part of the segment back to the system, for every attachment. They then
// read as zeros. If that fails, they only stay.
func (s *Segment) Discard(part []byte) { _ = unix.Madvise(part, unix.MADV_REMOVE) }

// Detach unmaps this attachment and no other. Further calls wait for the first and
// return its result: by then the addresses may be someone else's.
func (s *Segment) Detach() error { return s.detach() }

func (s *Segment) unmap() error { return os.NewSyscallError("munmap", unix.Munmap(s.mapping)) }
