package shm

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wv/wv/cm"
)

func TestOnlyAllowedUsersConnect(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can start a process as another user")
	}
	allow := Driver{AllowUsers: []int{otherUser}}
	try := func(d Driver, role string) error {
		_, err := provider(t, d).Dial(forever, spawn(t, role, anyPort).said, cm.Params{})
		return err
	}
	byClient, byServer := try(Driver{}, "other-user-allowing-root"), try(allow, "other-user")
	assert.ErrorContains(t, byClient, "the peer runs as user 54321")
	assert.ErrorContains(t, byServer, "the listener's Driver.AllowUsers lacks user 0")
	for _, err := range []error{byClient, byServer} {
		assert.True(t, errors.Is(err, os.ErrPermission) && errors.Is(err, cm.ErrRefused), err)
	}
	assert.NoError(t, try(allow, "other-user-allowing-root"))
}

// In a user namespace with no map, every user looks like the process's own.
func TestUnmappedUsersAreNotTakenForOneself(t *testing.T) {
	unmapped := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
	probe := exec.Command(must(os.Executable()), "-test.list=^$")
	if probe.SysProcAttr = unmapped; probe.Run() != nil {
		t.Skip("user namespaces are not available")
	}
	client := provider(t, Driver{})
	_, err := client.Dial(forever, spawnWith(t, unmapped, "server", anyPort).said, cm.Params{})
	assert.ErrorIs(t, err, os.ErrPermission)
	assert.ErrorContains(t, err, "user namespace")
	assert.Contains(t, spawnWith(t, unmapped, "dial", spawn(t, "server", anyPort).said).said, "could be anyone")
	dial(t, client, spawnWith(t, unmapped, "server-allowing-overflow", anyPort).said, "")
}

func TestTheRealNobodyConnects(t *testing.T) {
	if os.Geteuid() != 0 || !inFirstUserNamespace() {
		t.Skip("only the real root can start a process as nobody")
	}
	assert.Equal(t, "<nil>", spawn(t, "nobody-dial", spawn(t, "nobody", anyPort).said).said)
}

// inFirstUserNamespace goes by the inode number that the kernel fixes for that namespace.
func inFirstUserNamespace() bool {
	name, _ := os.Readlink("/proc/self/ns/user")
	return name == "user:[4026531837]"
}
