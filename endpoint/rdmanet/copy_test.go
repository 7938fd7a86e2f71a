package rdmanet

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wv/wv/tests/testnet"
)

func TestCopyAndBuffers(t *testing.T) {
	data := random(700_001)
	each(t, func(t *testing.T, n *testnet.Net) {
		_, a, b := pipe(t, n)
		var wg sync.WaitGroup
		wg.Go(func() {
			buffers := slices.Concat(net.Buffers{nil}, slices.Collect(slices.Chunk(data[:9000], 3)), net.Buffers{{}, data[9000:], nil})
			for _, r := range []io.Reader{&buffers, iotest.DataErrReader(bytes.NewReader(data)), io.LimitReader(bytes.NewReader(data), 1<<30)} {
				written, err := a.ReadFrom(r)
				assert.NoError(t, err)
				assert.EqualValues(t, len(data), written)
			}
			assert.Empty(t, buffers)
			assert.NoError(t, a.Close())
		})
		var got bytes.Buffer
		copied, err := io.Copy(&got, b)
		wg.Wait()
		require.NoError(t, err)
		assert.EqualValues(t, 3*len(data), copied)
		assert.True(t, bytes.Equal(bytes.Repeat(data, 3), got.Bytes()), "the data differs")
	})
}

type shortWriter struct{ err error }

func (w shortWriter) Write(b []byte) (int, error) { return len(b) - 1, w.err }

func TestCopyPassesErrorsOn(t *testing.T) {
	_, a, b := pipe(t, simNet(t))
	broken := errors.New("broken")
	for given, want := range map[error]error{broken: broken, nil: io.ErrShortWrite} {
		n, err := a.ReadFrom(io.MultiReader(bytes.NewReader([]byte("some")), iotest.ErrReader(broken)))
		assert.EqualValues(t, 4, n)
		assert.Equal(t, broken, err)
		n, err = b.WriteTo(shortWriter{given})
		assert.EqualValues(t, 3, n)
		assert.Equal(t, want, err)
	}
}

func TestBuffersGoOnAfterATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, a, b := pipe(t, simNet(t))
		want := random(2 * maxUnread)
		buffers := net.Buffers(slices.Collect(slices.Chunk(want, 1001)))
		require.NoError(t, a.SetDeadline(time.Now().Add(time.Second)))
		_, err := a.ReadFrom(&buffers)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.NoError(t, a.SetDeadline(time.Time{}))
		go func() {
			_, err := a.ReadFrom(&buffers)
			assert.NoError(t, errors.Join(err, a.Close()))
		}()
		expectStream(t, b, string(want), nil)
	})
}
