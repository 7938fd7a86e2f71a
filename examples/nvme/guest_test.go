//go:build rdma && guest

package main

// These tests run inside .ci/rdma-guest, with RDMA_GUEST_MODULES="nvme-rdma nvmet-rdma".

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/endpoint"
	"github.com/wv/wv/tests/testnet"
)

func guestHost(t *testing.T, variable string) string {
	host := os.Getenv(variable)
	require.NotEmpty(t, host, "%s is not set: run this in .ci/rdma-guest", variable)
	// The kernel picks siw's source ports without asking TCP which are in TIME_WAIT.
	put(t, "/proc/sys/net/ipv4/tcp_max_tw_buckets", "0")
	return host
}

func put(t *testing.T, file, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(file, []byte(text), 0))
}

// await returns the file that matches the pattern, once there is one.
func await(t *testing.T, pattern string) string {
	var files []string
	require.Eventually(t, func() bool {
		files, _ = filepath.Glob(pattern)
		return len(files) == 1
	}, testnet.Patience, 20*time.Millisecond, pattern)
	return files[0]
}

func TestGuestLinuxHost(t *testing.T) {
	for _, c := range []struct{ name, transport, variable string }{
		{"iwarp", "iwarp", "SIW_ADDR"},
		{"rxe", "rdmacm:rxe0", "RXE_ADDR"},
	} {
		t.Run(c.name, func(t *testing.T) {
			require.FileExists(t, "/dev/nvme-fabrics", "RDMA_GUEST_MODULES lacks nvme-rdma")
			host := guestHost(t, c.variable)
			p := start(t, "-transport", c.transport, "-listen", host+":0", "-size", "32")
			_, port, err := net.SplitHostPort(p.addr)
			require.NoError(t, err)
			put(t, "/sys/module/nvme_core/parameters/io_timeout", "180") // for a busy machine
			// This is what "nvme connect" does.
			put(t, "/dev/nvme-fabrics", fmt.Sprintf("transport=rdma,traddr=%s,trsvcid=%s,nqn=%s,keep_alive_tmo=180", host, port, testNQN))
			remove := await(t, "/sys/class/nvme/*/delete_controller")
			defer os.WriteFile(remove, []byte("1"), 0) //nolint:errcheck // It is gone unless the test has failed.

			useDisk(t, p)
			put(t, remove, "1")
			log := p.interrupt(t)
			assert.Equal(t, 1, strings.Count(log, "new controller"), "the host starts again after any fault:\n%s", log)
			assert.NotContains(t, log, "WARN")
		})
	}
}

func TestGuestReadThatIsQueuedOverARestartFails(t *testing.T) {
	host := guestHost(t, "SIW_ADDR")
	args := []string{"-listen", host + ":4421", "-size", "1"}
	first := start(t, args...)
	put(t, "/dev/nvme-fabrics", fmt.Sprintf("transport=rdma,traddr=%s,trsvcid=4421,nqn=%s,keep_alive_tmo=180,reconnect_delay=1", host, testNQN))
	remove := await(t, "/sys/class/nvme/*/delete_controller")
	defer put(t, remove, "1")
	disk := openDisk(t, "/dev/nvme*n1")
	defer disk.Close()
	block := alignedBytes(t, 4096)
	copy(block, "kept")
	_, err := disk.WriteAt(block, 0)
	require.NoError(t, err)

	first.interrupt(t)
	var read errgroup.Group
	read.Go(func() error {
		_, err := disk.ReadAt(block, 0)
		return err
	})
	start(t, args...)
	require.Error(t, read.Wait(), "it has read %q", block[:4])

	next := openDisk(t, "/dev/nvme*n2")
	defer next.Close()
	_, err = next.ReadAt(block, 0)
	require.NoError(t, err)
	assert.Equal(t, make([]byte, 4096), block)
}

func openDisk(t *testing.T, pattern string) (disk *os.File) {
	require.Eventually(t, func() bool { // The file appears a moment before it can be opened.
		disk, _ = os.OpenFile(await(t, pattern), os.O_RDWR|syscall.O_DIRECT, 0)
		return disk != nil
	}, testnet.Patience, 20*time.Millisecond)
	return disk
}

func alignedBytes(t *testing.T, n int) []byte {
	b, err := syscall.Mmap(-1, 0, n, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, syscall.Munmap(b)) })
	return b
}

// useDisk writes pieces of 4 KiB to 1 MiB past the page cache, and reads them back.
func useDisk(t *testing.T, p program) {
	const commands = 72
	disk, aligned := openDisk(t, "/dev/nvme*n1"), alignedBytes(t, 32<<20)
	defer disk.Close()
	list, counts := pieces(commands, 1), await(t, "/sys/class/nvme/*/nvme*n1/inflight")
	place := func(p piece) []byte { return aligned[p.block*4096:][:len(p.bytes)] }

	// The target is stopped until the kernel has all the commands in flight.
	all := func(move func([]byte, int64) (int, error)) {
		require.NoError(t, p.Process.Signal(syscall.SIGSTOP))
		_, err := syscall.Wait4(p.Process.Pid, nil, syscall.WUNTRACED, nil)
		require.NoError(t, err)
		var group errgroup.Group
		for _, p := range list {
			group.Go(func() error {
				_, err := move(place(p), int64(p.block)*4096)
				return err
			})
		}
		assert.Eventually(t, func() bool {
			var reads, writes int
			text, _ := os.ReadFile(counts)
			_, _ = fmt.Sscan(string(text), &reads, &writes)
			return reads+writes >= commands
		}, testnet.Patience, 20*time.Millisecond)
		require.NoError(t, p.Process.Signal(syscall.SIGCONT))
		require.NoError(t, group.Wait())
	}
	for _, p := range list {
		copy(place(p), p.bytes)
	}
	all(disk.WriteAt)
	clear(aligned)
	all(disk.ReadAt)
	for _, p := range list {
		assert.True(t, bytes.Equal(p.bytes, place(p)), "%d bytes at block %d differ", len(p.bytes), p.block)
	}
}

// linuxTarget has the kernel serve a file at host:4420.
func linuxTarget(t *testing.T, host, file string) {
	root := t.TempDir()
	require.NoError(t, syscall.Mount("none", root, "configfs", 0, ""))
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(root, 0)) })
	require.DirExists(t, root+"/nvmet", "RDMA_GUEST_MODULES lacks nvmet-rdma")
	subsystem, port := root+"/nvmet/subsystems/"+testNQN, root+"/nvmet/ports/1"
	undo := func(path string) { t.Cleanup(func() { assert.NoError(t, os.Remove(path)) }) }
	for _, dir := range []string{subsystem, subsystem + "/namespaces/1", port} {
		require.NoError(t, os.Mkdir(dir, 0o755))
		undo(dir)
	}
	put(t, subsystem+"/attr_allow_any_host", "1")
	put(t, subsystem+"/namespaces/1/device_path", file)
	put(t, subsystem+"/namespaces/1/buffered_io", "1")
	put(t, subsystem+"/namespaces/1/enable", "1")
	for name, value := range map[string]string{"trtype": "rdma", "adrfam": "ipv4", "traddr": host, "trsvcid": "4420"} {
		put(t, port+"/addr_"+name, value)
	}
	require.NoError(t, os.Symlink(subsystem, port+"/subsystems/test"))
	undo(port + "/subsystems/test")
}

// Every completion must end its command's grant, which hostQueue.transfer checks.
func TestGuestLinuxTargetInvalidates(t *testing.T) {
	host := guestHost(t, "SIW_ADDR")
	const file = "/dev/shm/disk" // The kernel takes the size of a block from the file system.
	defer os.Remove(file)
	require.NoError(t, os.WriteFile(file, make([]byte, 8<<20), 0o600))
	linuxTarget(t, host, file)
	p := (&testnet.Net{Driver: iwarp.Driver{}}).Provider(t, endpoint.Config{})
	admin, io, _ := attach(t, p, host+":4420", 0)
	namespace := make([]byte, 4096)
	admin.must(newCommand(6, 1, 0), namespace)
	require.EqualValues(t, 12, namespace[130], "blocks have 4 KiB")

	list := pieces(testDepth-1, 1)
	io.writeAndReadBack(0x4f, list)
	stored, err := os.ReadFile(file)
	require.NoError(t, err)
	for _, p := range list {
		assert.True(t, bytes.HasPrefix(stored[p.block*4096:], p.bytes), "the file differs at block %d", p.block)
	}

	region, err := p.Alloc(4096, cm.Local)
	require.NoError(t, err)
	grant, err := region.Grant(io.ep, 0, 4096, cm.RemoteWrite)
	require.NoError(t, err)
	read, ctx := describe(readCommand(0, 1), 0x4f, grant.Remote()), testnet.Context(t)
	_, err = io.exchange(ctx, read, nil)
	require.NoError(t, err)
	require.Equal(t, list[0].bytes, region.Bytes())
	clear(region.Bytes())
	_, err = io.exchange(ctx, read, nil)
	assert.ErrorIs(t, err, cm.ErrAccess, "the key has ended, although nobody closed its grant")
	assert.Equal(t, make([]byte, 4096), region.Bytes())
}
