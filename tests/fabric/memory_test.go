//go:build rdma && guest

package fabric

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
	"github.com/wv/wv/irp"
	"github.com/wv/wv/tests/testnet"
)

// fileOnDisk returns a path on a new file system of that size.
func fileOnDisk(t *testing.T, size string) string {
	dir := t.TempDir()
	require.NoError(t, unix.Mount("none", dir, "tmpfs", 0, "size="+size))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return filepath.Join(dir, "data")
}

func mapFile(t *testing.T, path string, mode, size, protection, flags int) []byte {
	f, err := os.OpenFile(path, mode, 0)
	require.NoError(t, err)
	defer f.Close()
	b, err := unix.Mmap(int(f.Fd()), 0, size, protection, flags)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(b)) })
	return b
}

func random(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

func TestMemoryOfAReadOnlyFileIsServed(t *testing.T) {
	each(t, plainTransports, nil, func(t *testing.T, h host) {
		want, path, ctx := random(256<<10), fileOnDisk(t, "1m"), testnet.Context(t)
		require.NoError(t, os.WriteFile(path, want, 0o444))
		for _, flags := range []int{unix.MAP_SHARED, unix.MAP_PRIVATE} {
			file, server := mapFile(t, path, os.O_RDONLY, len(want), unix.PROT_READ, flags), h.open(t)
			active, passive := testnet.Connect(t, h.open(t), listen(t, server, at(h.v4(first), 0)))
			got := make([]byte, len(want))
			require.NoError(t, irp.WaitAll(ctx, active.Recv(got), passive.Send(file)))
			require.True(t, bytes.Equal(want, got))

			region, err := server.Register(file, cm.RemoteRead)
			if err != nil && flags == unix.MAP_SHARED && h.hasDevice() { // some kernels cannot pin it
				require.ErrorContains(t, err, "map it privately")
				continue
			}
			require.NoError(t, err)
			clear(got)
			require.NoError(t, active.Read(got, region.Remote()).Wait(ctx))
			require.True(t, bytes.Equal(want, got))
		}
	})
}

func TestMemoryThatAPeerCannotWriteIsAnError(t *testing.T) {
	each(t, plainTransports, nil, func(t *testing.T, h host) {
		const size = 1 << 20
		for disk, protection := range map[string]int{"128k": unix.PROT_READ | unix.PROT_WRITE, "4m": unix.PROT_READ} {
			path := fileOnDisk(t, disk)
			require.NoError(t, os.WriteFile(path, nil, 0o644))
			require.NoError(t, os.Truncate(path, size))
			file, server := mapFile(t, path, os.O_RDWR, size, protection, unix.MAP_SHARED), h.open(t)
			region, err := server.Register(file, cm.RemoteWrite)
			if err == nil {
				active, passive := testnet.Connect(t, h.open(t), listen(t, server, at(h.v4(first), 0)))
				active.Write(make([]byte, size), region.Remote())
				err = passive.NotifyDisconnect().Wait(testnet.Context(t))
			}
			assert.ErrorIs(t, err, cm.ErrBadMemory, "on a disk of %s", disk)
		}
	})
}

// A device keeps the pages that it has pinned, and so may succeed.
func TestMemoryOfATruncatedFileIsSurvived(t *testing.T) {
	each(t, plainTransports, nil, func(t *testing.T, h host) {
		want, path := random(64<<10), fileOnDisk(t, "1m")
		require.NoError(t, os.WriteFile(path, want, 0o644))
		file, server := mapFile(t, path, os.O_RDWR, len(want), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED), h.open(t)
		region, err := server.Register(file, cm.RemoteRead)
		require.NoError(t, err)
		active, passive := testnet.Connect(t, h.open(t), listen(t, server, at(h.v4(first), 0)))
		require.NoError(t, os.Truncate(path, 0))
		got := make([]byte, len(want))
		if active.Read(got, region.Remote()).Wait(testnet.Context(t)) == nil {
			assert.True(t, bytes.Equal(want, got))
		} else {
			assert.ErrorIs(t, passive.NotifyDisconnect().Wait(testnet.Context(t)), cm.ErrBadMemory)
		}
	})
}
