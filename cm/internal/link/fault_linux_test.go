package link

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wv/wv/cm"
)

func TestAFaultInAReceiveHoldsUpNoFrameBehindIt(t *testing.T) {
	readOnly, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	defer func() { assert.NoError(t, unix.Munmap(readOnly)) }()
	inWorld(t, setting{}, func(w *world) {
		raw := w.rawClient()
		bad, good := raw.connect().Recv(readOnly), raw.connect().Recv(make([]byte, 1))
		raw.send(
			rawFrame{kind: kindSend, flags: flagLast, number: 1, payload: 1000},
			rawFrame{kind: kindSend, flags: flagLast, number: 2, payload: 1})
		assert.ErrorIs(w, result(bad), cm.ErrBadMemory)
		w.succeed(good)
		raw.close()
	})
}
