package shm

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
)

var errUnknownUser = errors.New("the peer could be anyone: this user namespace shows all unmapped users")

// checkUser asks the kernel who is at the other end of socket.
func (c *carrier) checkUser(socket *net.UnixConn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	if closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); closed != nil {
		return closed
	}
	if err != nil {
		return os.NewSyscallError("getsockopt", err)
	}
	switch user := int(peer.Uid); {
	case slices.Contains(c.allowUsers, user):
		return nil
	case user != os.Geteuid():
		return fmt.Errorf("%w: %w: the peer runs as user %d, which Driver.AllowUsers lacks", cm.ErrRefused, os.ErrPermission, user)
	case user == overflowUser() && hasUnmappedUsers():
		return fmt.Errorf("%w: %w: %w as %d, which Driver.AllowUsers lacks", cm.ErrRefused, os.ErrPermission, errUnknownUser, user)
	}
	return nil
}

// overflowUser returns the id that the kernel reports for every user that this
// process's user namespace does not map.
var overflowUser = sync.OnceValue(func() int {
	b, _ := os.ReadFile("/proc/sys/kernel/overflowuid")
	if user, err := strconv.Atoi(strings.TrimSpace(string(b))); err == nil {
		return user
	}
	return 65534 // the kernel's default
})

// hasUnmappedUsers reports whether the overflow user may be a stranger. A kernel
// without user namespaces has no map.
func hasUnmappedUsers() bool {
	b, err := os.ReadFile("/proc/self/uid_map")
	return !errors.Is(err, os.ErrNotExist) && !slices.Equal(strings.Fields(string(b)), []string{"0", "0", "4294967295"})
}
