package iwarp_test

import (
	"bytes"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wv/wv/cm/iwarp"
	"github.com/wv/wv/cm/iwarp/internal/ddp"
)

// Linux fails a write with EPIPE after a FIN and a reset, and with ECONNRESET after a
// reset alone.
func TestFreeEndsInOrderThoughInputIsUnread(t *testing.T) {
	p := provider(t, iwarp.Driver{})
	write := fpdu(ddp.Header{Op: ddp.OpWrite, Last: true}, nil)
	for range 50 {
		ep, server := connected(t, p)
		server.write(write[:10])
		ep.Free()
		var err error
		for input := bytes.Repeat(write, 100); err == nil; {
			_, err = server.Write(input)
		}
		require.ErrorIs(t, err, syscall.EPIPE)
	}
}
